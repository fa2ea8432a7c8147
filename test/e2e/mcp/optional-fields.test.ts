import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { sendJsonRpcResponse } from "../../support/scripted.ts";
import { createFixtureEntry, startEverythingServer, startHttpServer } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

/** The fields without which a handshake, a tool or a result is meaningless. */
const REQUIRED_FIELD = /^(supportedVersions(\.\d+)?|(tools|prompts)(\.0(\.name)?)?|content(\.0(\.text)?)?)$/;
/** Fields that a server may omit, and that these servers omit. */
const OMITTED_FIELDS = ["_meta", "nextCursor", "ttlMs", "resultType", "isError", "structuredContent", "instructions"];
const INVALID_VALUES = [undefined, null, 0, 7.5, "", "odd", false, [], [null], {}, { odd: null }];

const listPaths = (value, path = []) =>
  typeof value === "object" && value !== null && path.length < 5
    ? Object.entries(value).flatMap(([key, item]) => [[...path, key], ...listPaths(item, [...path, key])])
    : [];

/** Starts a proxy that forwards each method to a real server once, and then replays its results with `changes`. */
async function startReplayProxy(url) {
  const results = new Map();
  const state = { results, changes: [] };
  let session = null;
  const intercept = async ({ method, headers, body, message }, response) => {
    if (method !== "POST" || message.method === "subscriptions/listen") return response.writeHead(405).end();
    if (!results.has(message.method)) {
      const upstreamResponse = await fetch(url, {
        method,
        body,
        headers: { ...headers, ...(session && { "mcp-session-id": session }) },
      });
      session ??= upstreamResponse.headers.get("mcp-session-id");
      const { result } = JSON.parse(/\{.*\}/.exec(await upstreamResponse.text())?.[0] ?? "{}");
      for (const key of ["tools", "prompts"]) result?.[key]?.splice(1);
      results.set(message.method, result);
    }
    const result = structuredClone(results.get(message.method));
    if (!result) return response.writeHead(message.id === undefined ? 202 : 400).end();
    for (const [{ name, path }, value] of state.changes) {
      const parent = name === message.method && path.slice(0, -1).reduce((part, key) => part?.[key], result);
      if (typeof parent === "object" && parent !== null) parent[path.at(-1)] = structuredClone(value);
    }
    return sendJsonRpcResponse(response, 200, { id: message.id, result });
  };
  return Object.assign(state, { url: (await startStubHttpServer({ intercept })).url });
}

test.each([
  ["server-everything", () => startEverythingServer("http")],
  ["the SDK's modern server", () => startHttpServer(createFixtureEntry("modern"), "/mcp")],
])("a call to %s returns its data whichever optional fields are missing, null or mistyped", async (_, startServer) => {
  const proxy = await startReplayProxy((await startServer()).url);
  const testEnv = new TestEnvironment({ s: { url: proxy.url } });
  const callEcho = () => testEnv.run("call s echo message=payload --direct --timeout 20s");
  expect(await callEcho()).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("payload") });
  const fields = [...proxy.results].flatMap(([name, result]) =>
    [...listPaths(result), ...(result ? OMITTED_FIELDS.map((key) => [key]) : [])]
      .filter((path) => !REQUIRED_FIELD.test(path.join(".")))
      .map((path) => ({ name, path })),
  );
  expect(fields.length).toBeGreaterThan(30);
  const changes = fc.array(fc.tuple(fc.constantFrom(...fields), fc.constantFrom(...INVALID_VALUES)), {
    minLength: 8,
    maxLength: 16,
  });
  const checkCall = async (selectedChanges) => {
    proxy.changes = selectedChanges;
    const { exitCode, stdout, stderr } = await callEcho();
    // A mistyped isError or schema is a reason to fail, if the error contains the data or names the argument.
    if (exitCode === 0) expect(stdout).toContain("payload");
    else expect(stderr).toMatch(/^error: (echo failed: .*payload|the arguments do not fit echo: .*"\w*")/s);
  };
  await fc.assert(fc.asyncProperty(changes, checkCall), {
    seed: 14,
    numRuns: Number(process.env.CHATCLI_TEST_RUNS ?? 50),
  });
});
