/** node:fs for the modules of a warm call. An `import` of it also loads node:stream, which is slow. */
export const fs: typeof import("node:fs") = process.getBuiltinModule("node:fs");

/** Whether `path` is a pipe, such as `<(…)`, or resolves differently in each process. */
export function isPipe(path: string): boolean {
  try {
    return /^\/(dev\/(fd\/|stdin|tty)|proc\/self\/)/.test(path) || fs.statSync(path).isFIFO();
  } catch {
    return false;
  }
}
