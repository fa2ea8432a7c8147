// npm run conformance [-- [server] ARGUMENT…]. Runs the official suite's client scenarios against dist/chatcli,
// and its server scenarios against `gateway --listen`. With arguments it runs only the client side, or after
// "server" only that side. They go to the suite in place of its required sets of scenarios.
import { join } from "node:path";
import { startGateway } from "./conformance/gateway.ts";

const REVISIONS = ["2025-11-25", "2026-07-28"];
const scriptArguments = process.argv.slice(2);
const isServerOnly = scriptArguments[0] === "server";
const suiteArguments = scriptArguments.slice(isServerOnly ? 1 : 0);
const selections = suiteArguments.length > 0 ? [suiteArguments] : REVISIONS.map((each) => ["--requirements", each]);

async function runSuite(...args: string[]): Promise<void> {
  const command = [
    process.execPath,
    // The suite's servers would otherwise listen on every interface.
    "--preload=./test/fixtures/programs/loopback.cjs",
    "node_modules/@modelcontextprotocol/conformance/dist/index.js",
    ...args,
  ];
  const suite = Bun.spawn(command, { cwd: join(import.meta.dirname, ".."), stdio: ["ignore", "inherit", "inherit"] });
  if ((await suite.exited) !== 0) process.exitCode = 1;
}

if (!isServerOnly) {
  const command = "node_modules/.bin/bun scripts/conformance/client-driver.ts";
  for (const selection of selections)
    await runSuite("client", `--command=${command}`, "--timeout=120000", ...selection);
}
if (isServerOnly || scriptArguments.length === 0) {
  // Each selection gets its own gateway. The gateway backs off between successive list changes, so those of an earlier
  // selection would delay a notification beyond the suite's timeout of 1.5 seconds.
  for (const selection of selections) {
    await using cleanup = new AsyncDisposableStack();
    const url = await startGateway(cleanup);
    const expectedFailuresPath = "scripts/conformance/expected-failures.yaml";
    await runSuite("server", `--url=${url}`, `--expected-failures=${expectedFailuresPath}`, ...selection);
  }
}
