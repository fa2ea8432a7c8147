import { readdirSync } from "node:fs";
import { IS_DENO } from "../version.ts";

declare const Deno: {
  dlopen(path: string, symbols: object): { symbols: { ioctl(fd: number, request: bigint): number }; close(): void };
};

/**
 * Must be called before spawning a process that may outlive this one. Bun closes the other descriptors in a child, but
 * under Deno it inherits them: a caller's pipe would never reach EOF, and a dead daemon's socket would accept
 * connections.
 */
export function setCloseOnExec(): void {
  if (!IS_DENO) return;
  // musl resolves any name that starts with "libc." to itself.
  const [library, FIOCLEX] = process.platform === "darwin" ? ["libSystem.dylib", 0x20006601n] : ["libc.so.6", 0x5451n];
  const libc = Deno.dlopen(library, { ioctl: { parameters: ["i32", "u64"], result: "i32" } });
  for (const fd of readdirSync("/dev/fd").map(Number)) if (fd > 2) libc.symbols.ioctl(fd, FIOCLEX);
  libc.close();
}
