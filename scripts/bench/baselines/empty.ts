// The baseline of every warm command: a compiled Bun program that does nothing.
export {};
