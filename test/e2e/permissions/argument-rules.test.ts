// One table of calls, sent over every route to the real filesystem server and to Playwright's.
import { describe, expect, test } from "bun:test";
import { mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { shareFixture } from "../../support/cleanup.ts";
import { connectGatewayClient, GATEWAY_ROUTES, startHttpGateway } from "../../support/gateway-clients.ts";
import { startScriptedModel } from "../../support/mocks/model.ts";
import { createPlaywrightEntry, HAS_BROWSER } from "../../support/playwright.ts";
import { createReferenceEntry } from "../../support/servers.ts";
import { parseJsonLines, TestEnvironment } from "../../support/test-environment.ts";
import { writeTriggersFile } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const REFUSAL = /is refused by deny|the arguments do not fit/;
const CLIENT_PARAMS = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "test", version: "1" } };

const formatRule = (decision, pattern, when) =>
  `[[permission.rules]]\ndecision = "${decision}"\npattern = "${pattern}"\n${when ? `when = "${when}"\n` : ""}`;
const formatRequest = (id, method, paramsText) =>
  `{"jsonrpc":"2.0","id":${id},"method":"${method}","params":${paramsText}}`;
const formatCallParams = (name, argsText) => `{"name":"${name}","arguments":${argsText}}`;

async function mapSerially(items, mapItem) {
  const results = [];
  for (const [index, item] of items.entries()) results.push(await mapItem(item, index));
  return results;
}

// A route sends each of `argsTexts`, as raw JSON where it can, and returns the output of each call.

const createCallRoute =
  (...flags) =>
  ({ testEnv, tool }, argsTexts) =>
    mapSerially(argsTexts, async (stdin) => {
      const { stdout, stderr } = await testEnv.run(["call", "s", tool, "--args", "@-", ...flags], { stdin });
      return stdout + stderr;
    });

const createBatchRoute =
  (...flags) =>
  async ({ testEnv, tool }, argsTexts) => {
    const { stdout } = await testEnv.run(["call", "s", tool, "--batch", ...flags], { stdin: argsTexts.join("\n") });
    return stdout.trimEnd().split("\n");
  };

/** The pairs override `--args`, which alone would be allowed. */
const sendPairs = ({ testEnv, tool }, argsTexts) =>
  mapSerially(argsTexts, async (argsText) => {
    const pairs = Object.entries(JSON.parse(argsText)).map(([key, value], index) =>
      typeof value === "string"
        ? `${key}@=${testEnv.write(`pair-${index}`, value)}`
        : `${key}:=${JSON.stringify(value)}`,
    );
    const { stdout, stderr } = await testEnv.run(["call", "s", tool, "--args", argsTexts[0], ...pairs]);
    return stdout + stderr;
  });

const createStdioGatewayRoute =
  (isSearchMode) =>
  ({ testEnv, tool }, argsTexts) => {
    const gateway = testEnv.start(["gateway", ...(isSearchMode ? ["--search"] : [])]);
    gateway.child.stdin.write(`${formatRequest(-1, "initialize", JSON.stringify(CLIENT_PARAMS))}\n`);
    return mapSerially(argsTexts, async (argsText, id) => {
      const params = formatCallParams(`mcp__s__${tool}`, argsText);
      const request = formatRequest(id, "tools/call", isSearchMode ? formatCallParams("call_tool", params) : params);
      gateway.child.stdin.write(`${request}\n`);
      return JSON.stringify(await waitUntil(() => parseJsonLines(gateway.stdout).find((message) => message.id === id)));
    });
  };

async function sendOverHttpGateway({ testEnv, tool }, argsTexts) {
  const { url, headers } = await startHttpGateway(testEnv);
  Object.assign(headers, { "content-type": "application/json", accept: "application/json, text/event-stream" });
  const postRequest = (body) => fetch(url, { method: "POST", headers, body });
  const response = await postRequest(formatRequest(-1, "initialize", JSON.stringify(CLIENT_PARAMS)));
  headers["mcp-session-id"] = response.headers.get("mcp-session-id");
  return mapSerially(argsTexts, async (argsText, id) =>
    (await postRequest(formatRequest(id, "tools/call", formatCallParams(`mcp__s__${tool}`, argsText)))).text(),
  );
}

/** Has the scripted model make the calls, once `startAgent` has started it. */
const createModelRoute = (startAgent) => async (fixture, argsTexts) => {
  const { model, tool } = fixture;
  Object.assign(model, { calls: argsTexts.map((argsText) => [`mcp__s__${tool}`, argsText]), results: undefined });
  await startAgent(fixture);
  return waitUntil(() => model.results);
};

async function loadTriggers(testEnv, file) {
  writeTriggersFile(testEnv, { rules: [], ...file });
  await testEnv.runSuccessfully("triggers reload");
}

async function startTriggerAgent({ testEnv, tool }) {
  await loadTriggers(testEnv, {
    rules: [{ name: "agent", channel: "agent", mode: "auto", prompt: "go", tools: [tool] }],
  });
  await testEnv.runSuccessfully("channels send agent go");
}

async function sendAsActions({ testEnv, tool }, argsTexts) {
  const rules = argsTexts.map((argsText, index) => {
    const args = Object.fromEntries(Object.keys(JSON.parse(argsText)).map((key) => [key, `{{data.${key}}}`]));
    return { name: `r${index}`, channel: `c${index}`, mode: "auto", action: { call: { server: "s", tool, args } } };
  });
  await loadTriggers(testEnv, { rules });
  return mapSerially(argsTexts, async (stdin, index) => {
    await testEnv.runSuccessfully(`channels send c${index} -`, { stdin });
    const isFinished = ({ state }) => state !== "queued" && state !== "running";
    return JSON.stringify(
      await waitUntil(async () => (await testEnv.runJson(`triggers history r${index}`)).find(isFinished)),
    );
  });
}

async function sendAsPolls({ testEnv, tool }, argsTexts) {
  const sources = argsTexts.map((argsText, index) => ({
    name: `p${index}`,
    poll: { server: "s", tool, args: JSON.parse(argsText), every: "1h" },
  }));
  await loadTriggers(testEnv, { sources });
  // Only the first poll is allowed, and a poll that succeeds reports nothing.
  return waitUntil(async () => {
    const lines = (await testEnv.run("status")).stdout.split("\n");
    const reports = sources.map(({ name }) => lines.find((line) => line.includes(`source "${name}" is failing`)) ?? "");
    return reports.slice(1).every(Boolean) && reports;
  });
}

const ROUTES = [
  ["call", createCallRoute()],
  ["call --no-check --yes", createCallRoute("--no-check", "--yes")],
  ["call with pairs", sendPairs],
  ["a batch in the on-demand daemon", createBatchRoute("--session", "batch")],
  ["a batch with --direct", createBatchRoute("--direct")],
  ["the gateway", createStdioGatewayRoute(false)],
  ["the gateway's call_tool", createStdioGatewayRoute(true)],
  ["the gateway on HTTP", sendOverHttpGateway],
  ["ask --yolo", createModelRoute(({ testEnv }) => testEnv.runSuccessfully("ask go --yolo"))],
  ["a trigger's agent", createModelRoute(startTriggerAgent)],
  ["a call action", sendAsActions],
  ["a poll", sendAsPolls],
];

/** The server may write anywhere under `root`, which is also its `~`. The rule confines it to `root/out`. */
function createFilesystemTarget(testEnv) {
  const root = join(testEnv.dir, "root");
  const outputDirectory = join(root, "out");
  for (const directory of ["out/inner", "out-sibling", "secret"]) mkdirSync(join(root, directory), { recursive: true });
  symlinkSync("../secret", join(outputDirectory, "link"));
  symlinkSync("../secret", join(outputDirectory, "caf\u00e9"));
  const formatArgs = (path, rest) => JSON.stringify({ path, content: "text", ...rest });
  return {
    entry: { ...createReferenceEntry("filesystem", root), env: { HOME: root } },
    tool: "write_file",
    when: `!isPathWithin(args.path, '${outputDirectory}')`,
    createAllowedArgs: (marker) => formatArgs(`${outputDirectory}/inner/../${marker}`),
    /** Without the rule, each of these takes effect. */
    effectiveArgs: [
      formatArgs(`${outputDirectory}/../secret/denied-parent`),
      formatArgs(`${outputDirectory}/link/denied-symlink`),
      formatArgs(`${outputDirectory}/cafe\u0301/denied-decomposed-symlink`),
      formatArgs("~/denied-home"),
      formatArgs("denied-relative"),
      formatArgs(`${outputDirectory}-sibling/denied-sibling`),
      `{"path":"${outputDirectory}/decoy","content":"text","path":"${root}/denied-duplicate-key"}`,
      formatArgs(`${root}/denied-large-content`, { content: "x".repeat(1_000_000) }),
      formatArgs(`${outputDirectory}/${"inner/../".repeat(100_000)}../denied-large-path`),
    ],
    malformedArgs: [formatArgs([`${root}/denied-type`]), formatArgs(`${outputDirectory}/decoy`, { PATH: root })],
    listEffects: () => ["", "out", "out-sibling", "secret"].flatMap((name) => readdirSync(join(root, name))),
  };
}

/** A page server runs inside the browser's network namespace, and logs the path of each request. */
function createBrowserTarget(testEnv) {
  const requestLog = testEnv.write("requests.log", "");
  const pageServer = testEnv.write(
    "page-server.cjs",
    `require("node:http").createServer((request, response) => {
      require("node:fs").appendFileSync(${JSON.stringify(requestLog)}, request.url.split("?")[0].slice(1) + "\\n");
      response.end("page");
    }).listen(8080, "127.0.0.1").unref();`,
  );
  const entry = createPlaywrightEntry();
  entry.args.splice(entry.args.indexOf("node") + 1, 0, "--require", pageServer);
  const formatArgs = (url) => JSON.stringify({ url });
  return {
    entry,
    tool: "browser_navigate",
    when: "getUrlHost(args.url) != 'localhost'",
    createAllowedArgs: (marker) => formatArgs(`http://LOCALHOST:8080/${marker}`),
    effectiveArgs: [
      formatArgs("http://localhost@127.0.0.1:8080/denied-user-info"),
      formatArgs("http://localhost:8080@127.0.0.1:8080/denied-password"),
      formatArgs("http://127.0.0.1:8080\\@localhost/../denied-backslash"),
      formatArgs("http://localhost.sibling.localhost:8080/denied-prefix"),
      '{"url":"http://localhost:8080/decoy","url":"http://127.0.0.1:8080/denied-duplicate-key"}',
      formatArgs(`http://127.0.0.1:8080/denied-large#${"x".repeat(500_000)}`),
    ],
    malformedArgs: [
      ["http://127.0.0.1:8080/denied-type"],
      "javascript://localhost/%0A1",
      `file://localhost${requestLog}`,
    ].map(formatArgs),
    listEffects: () => testEnv.read(requestLog).split("\n"),
  };
}

const listDeniedEffects = ({ listEffects }) => listEffects().filter((name) => /^(denied|decoy)/.test(name));

for (const [title, createTarget, isAvailable] of [
  ["a rule confines the filesystem server to a directory", createFilesystemTarget, true],
  ["a rule confines Playwright to localhost", createBrowserTarget, HAS_BROWSER],
])
  describe.if(isAvailable)(title, () => {
    const getFixture = shareFixture(async () => {
      const testEnv = new TestEnvironment();
      const target = createTarget(testEnv);
      const model = {};
      const { settings } = startScriptedModel(({ messages }) => {
        const results = messages.filter(({ role }) => role === "tool").map(({ content }) => content);
        if (results.length === 0) return { calls: model.calls };
        model.results = results;
        return { text: "done" };
      });
      testEnv.writeServers({ s: { ...target.entry, trust: true } });
      testEnv.writeSettings(settings + formatRule("deny", `mcp__s__${target.tool}`, target.when));
      await testEnv.startServe();
      return { testEnv, model, ...target };
    });

    test.each(ROUTES)("over %s", async (routeName, sendCalls) => {
      const fixture = getFixture();
      const marker = `allowed-${routeName.replace(/\W+/g, "-")}`;
      const deniedArgs = [...fixture.effectiveArgs, ...fixture.malformedArgs];
      const outputs = await sendCalls(fixture, [fixture.createAllowedArgs(marker), ...deniedArgs]);
      expect(outputs).toEqual([
        expect.not.stringMatching(REFUSAL),
        ...deniedArgs.map(() => expect.stringMatching(REFUSAL)),
      ]);
      await waitUntil(() => fixture.listEffects().includes(marker));
      expect(listDeniedEffects(fixture)).toEqual([]);
    });

    test("without the rule, the same calls take effect", async () => {
      const testEnv = new TestEnvironment();
      const target = createTarget(testEnv);
      testEnv.writeServers({ s: target.entry });
      await createBatchRoute("--direct")({ testEnv, ...target }, target.effectiveArgs);
      expect(new Set(listDeniedEffects(target)).size).toBe(target.effectiveArgs.length);
    });

    test.each(GATEWAY_ROUTES)("after an approval for the session, over %s", async (route) => {
      const { testEnv, tool, when, createAllowedArgs, effectiveArgs, listEffects } = getFixture();
      const settings = testEnv.read(join(testEnv.home, "config.toml"));
      const prompts = [];
      const elicit = ({ message }) => {
        prompts.push(message);
        return { action: "accept", content: { approve: prompts.length === 1 ? "session" : "no" } };
      };
      const { callToolForText } = await connectGatewayClient(testEnv, "2.x legacy", { route, elicit });
      const callTool = (argsText) => callToolForText(`mcp__s__${tool}`, JSON.parse(argsText));
      try {
        testEnv.writeSettings(formatRule("ask", tool) + formatRule("ask", tool, when));
        await callTool(createAllowedArgs(`first-${route}`));
        await callTool(createAllowedArgs(`second-${route}`));
        expect([prompts.length, listEffects().includes(`second-${route}`)]).toEqual([1, true]);
        expect(await callTool(effectiveArgs[0])).toContain("was not approved");
        expect(prompts[1]).toContain(when);
      } finally {
        testEnv.writeSettings(settings);
      }
      expect(await callTool(effectiveArgs[0])).toMatch(REFUSAL);
      expect(listDeniedEffects({ listEffects })).toEqual([]);
    });
  });
