import { expect, test } from "bun:test";
import { once } from "node:events";
import { createServer } from "node:net";
import { waitWithTimeout } from "../../lib/util/async/abort.ts";
import { listenOnUnixSocket } from "../../lib/util/net/unix-socket.ts";
import { BUN_PATH } from "../support/servers.ts";
import { DENO_COMMAND, PROJECT_ROOT, TestEnvironment } from "../support/test-environment.ts";
import { waitUntil } from "../support/wait-until.ts";

// A client resends a call unless it receives the "onBeforeSend" frame, so that frame must survive the death of the daemon.

test("every completed write reaches a client that was not reading when the connection closed", async () => {
  const testEnv = new TestEnvironment();
  const events = { handleData() {}, handleClose() {} };
  const stopListening = await listenOnUnixSocket(`${testEnv.dir}/s`, () => events);
  const clientScript = `const socket = await Bun.connect({ unix: "${testEnv.dir}/s", socket: {
      open: () => require("node:fs").readFileSync(0),
      data: (_, chunk) => (globalThis.bytes = (globalThis.bytes ?? 0) + chunk.length),
      close: () => console.log(globalThis.bytes) } })`;
  const caller = testEnv.start(["-e", clientScript], { program: [BUN_PATH] });
  await waitUntil(() => events.socket);
  const { socket } = events;
  let writtenByteCount = 0;
  let previousByteCount = -1;
  while (writtenByteCount > previousByteCount) {
    previousByteCount = writtenByteCount;
    await waitWithTimeout(
      200,
      Promise.resolve(socket.write(Buffer.alloc(100))).then(() => (writtenByteCount += 100)),
    );
  }
  const completedByteCount = writtenByteCount;
  socket.close();
  await stopListening();
  caller.child.stdin.end();
  expect(Number((await caller.done).stdout)).toBeGreaterThanOrEqual(completedByteCount);
});

test.each([
  ["Bun", [BUN_PATH]],
  ["Deno", DENO_COMMAND.slice(0, -1)],
])("under %s, a client reads the last frame of a closed connection, even after a failed write", async (_, program) => {
  const testEnv = new TestEnvironment();
  const server = createServer().listen(`${testEnv.dir}/s`);
  const script = `import { readFileSync } from "node:fs";
    import { connectUnixSocket } from "${PROJECT_ROOT}/lib/util/net/unix-socket.ts";
    let received = "";
    const events = { handleData: (chunk) => (received += chunk), handleClose: () => console.log(received) };
    await connectUnixSocket("${testEnv.dir}/s", events);
    readFileSync(0);
    events.socket.write(Buffer.from("next request"));`;
  const caller = testEnv.start([testEnv.write("caller.ts", script)], { program });
  const [connection] = await once(server, "connection");
  await once(
    connection.end("sending", () => connection.destroy()),
    "close",
  );
  server.close();
  caller.child.stdin.end();
  expect((await caller.done).stdout).toBe("sending\n");
});
