import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { join } from "node:path";
import { registerCleanup } from "./cleanup.ts";
import { PROJECT_ROOT, parseJsonLines, RUNTIME_CACHE_ENV } from "./test-environment.ts";
import { waitUntil } from "./wait-until.ts";

export const BUN_PATH = process.execPath;
export const getFixturePath = (name) => join(PROJECT_ROOT, "test/fixtures", name);
const getPackageEntryPoint = (name) => join(PROJECT_ROOT, "node_modules/@modelcontextprotocol", name, "dist/index.js");

/** Creates a config entry for the server in test/fixtures/<name>.ts. */
export const createFixtureEntry = (name, ...args) => ({
  command: BUN_PATH,
  args: [getFixturePath(`${name}.ts`), ...args],
});

/** Creates a config entry for the stub server. stub-handler.ts and stub-stdio.ts document `options`. */
export const createStubEntry = (options = {}) => createFixtureEntry("stub-stdio", JSON.stringify(options));

/** Creates a config entry for @modelcontextprotocol/server-<name>. */
export const createReferenceEntry = (name, ...args) => ({
  command: "node",
  args: [getPackageEntryPoint(`server-${name}`), ...args],
});

/** Returns the messages that the stdio fixture servers of `testEnv` have received, filtered by `method`. */
export const getReceivedMessages = (testEnv, method) =>
  parseJsonLines(testEnv.read(join(testEnv.dir, "journal.jsonl"))).filter(
    (message) => !method || message.method === method,
  );

/**
 * Returns an unused TCP port below the ephemeral range. The kernel could assign a released ephemeral port to a socket
 * of a parallel test before the caller binds it.
 */
export function allocatePort() {
  while (true) {
    const port = randomInt(11_000, 32_768);
    try {
      Bun.listen({ hostname: "127.0.0.1", port, socket: { data() {} } }).stop(true);
      return port;
    } catch (error) {
      if (error.code !== "EADDRINUSE") throw error;
    }
  }
}

/** Spawns a server that listens on $PORT, waits until it accepts connections, and kills it when the test ends. */
export async function startHttpServer({ command, args }, path, port = allocatePort()) {
  const env = { PATH: process.env.PATH, PORT: String(port), ...RUNTIME_CACHE_ENV };
  const child = spawn(command, args, { env, stdio: "ignore" });
  const exited = once(child, "exit");
  const stop = () => {
    child.kill("SIGKILL");
    return exited;
  };
  registerCleanup(stop);
  (await waitUntil(() => Bun.connect({ hostname: "127.0.0.1", port, socket: { data() {} } }))).end();
  return { url: `http://127.0.0.1:${port}${path}`, port, stop };
}

/** Starts server-everything on loopback. `transport` is "http" or "sse". */
export function startEverythingServer(transport, port) {
  const { command, args } = createReferenceEntry("everything", transport === "sse" ? "sse" : "streamableHttp");
  return startHttpServer(
    { command, args: ["--require", getFixturePath("programs/loopback.cjs"), ...args] },
    transport === "sse" ? "/sse" : "/mcp",
    port,
  );
}

/** Creates a config entry for server-everything. `transport` is "stdio", "http" or "sse". */
export async function createEverythingEntry(transport) {
  return transport === "stdio"
    ? createReferenceEntry("everything")
    : { transport, url: (await startEverythingServer(transport)).url };
}
