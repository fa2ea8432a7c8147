import { fileURLToPath } from "node:url";
import { BUILD_ID, IS_DENO } from "./version.ts";

/** The command line that starts this program: as a binary, or from source under Bun or Deno. */
export function getSelfCommand(...args: string[]): [string, ...string[]] {
  if (BUILD_ID) return [process.execPath, ...args];
  const entry = fileURLToPath(new URL("../../cmd/chatcli.ts", import.meta.url));
  // Bun would otherwise load the .env and bunfig.toml of the working directory.
  const flags = IS_DENO ? ["run", "-A"] : ["--no-env-file", "--config=/dev/null"];
  return [process.execPath, ...flags, entry, ...args];
}
