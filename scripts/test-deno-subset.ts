// Runs the test files that cover each route and each Deno branch of the source, under Deno. Arguments go to `bun test`.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { PROJECT_ROOT } from "./build/compile.ts";

/** Each test file, relative to test/e2e, and what it covers. Add a file when the source gains a Deno branch. */
const COVERAGE_BY_FILE: Record<string, string> = {
  "instances/modes.test.ts": "the daemon, serve and --direct routes; the IPC socket",
  "instances/daemon.test.ts": "spawning the daemon from source; inherited file descriptors",
  "cli/runtime-features.test.ts": "libraries that are loaded with require; decompression; Temporal",
  "mcp/at-most-once.test.ts": "fetch must not resend a POST",
  "mcp/network.test.ts": "proxies, CA certificates and connection errors",
  "mcp/elicitation.test.ts": "terminal detection and prompts",
  "mcp/verbose.test.ts": "stderr lines that are read after the response",
  "agents/gateway-http.test.ts": "the gateway and the HTTP server",
  "delivery/recording.test.ts": "the channels route, SQLite and file watchers",
  "delivery/migration.test.ts": "SQLite migrations",
  "delivery/dead-letters.test.ts": "the firing queue, retries and restarts",
  "delivery/triggers.test.ts": "rule evaluation, actions and reloading",
};

const paths = Object.keys(COVERAGE_BY_FILE).map((file) => join(PROJECT_ROOT, "test/e2e", file));
// `bun test` silently ignores a path that does not exist.
const missingPaths = paths.filter((path) => !existsSync(path));
if (missingPaths.length > 0) throw new Error(`COVERAGE_BY_FILE names missing files: ${missingPaths.join(", ")}`);

const { exitCode } = Bun.spawnSync([process.execPath, "test", ...process.argv.slice(2), ...paths], {
  cwd: PROJECT_ROOT,
  env: { ...process.env, CHATCLI_TEST_RUNTIME: "deno" },
  stdio: ["ignore", "inherit", "inherit"],
});
process.exit(exitCode ?? 1);
