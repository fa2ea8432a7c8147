import { expect, test } from "bun:test";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const SIX_MINUTES_MS = 360_000;

// Run it with CHATCLI_TEST_SLOW=1.
test.if(Boolean(process.env.CHATCLI_TEST_SLOW))(
  "a call with no output for six minutes completes, before its headers, after them, and over SSE",
  async () => {
    const [json, stream] = [await startStubHttpServer({ json: true }), await startStubHttpServer()];
    const servers = { json: { url: json.url }, stream: { url: stream.url }, sse: { url: stream.sseUrl } };
    const testEnv = new TestEnvironment(servers);
    const outputs = await Promise.all(
      Object.keys(servers).map((name) =>
        testEnv.runSuccessfully(`call ${name} sleep ms=${SIX_MINUTES_MS} --timeout 7m`),
      ),
    );
    for (const output of outputs) expect(output).toStartWith("slept");
    expect([json.getRequests("tools/call").length, stream.getRequests("tools/call").length]).toEqual([1, 2]);
  },
  SIX_MINUTES_MS + 90_000,
);
