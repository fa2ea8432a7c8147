import { describe, expect, test } from "bun:test";
import { shareFixture } from "../../support/cleanup.ts";
import { CLIENT_KINDS, connectGatewayClient, GATEWAY_ROUTES } from "../../support/gateway-clients.ts";
import {
  createFixtureEntry,
  createReferenceEntry,
  createStubEntry,
  getReceivedMessages,
} from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const withTrust = (entry) => ({ ...entry, trust: true });
const TOOL_LIST_CHANGED = "notifications/tools/list_changed";

const createServersOfBothRevisions = () => ({
  old: withTrust(createStubEntry()),
  new: withTrust(createFixtureEntry("modern")),
});
const getOnDemandTestEnv = shareFixture(() => new TestEnvironment(createServersOfBothRevisions()));
const getServeTestEnv = shareFixture(async () => {
  const testEnv = new TestEnvironment(createServersOfBothRevisions());
  await testEnv.startServe();
  return testEnv;
});
const getSharedTestEnv = (serverMode) => (serverMode === "serve's servers" ? getServeTestEnv() : getOnDemandTestEnv());
const getReferenceTestEnv = shareFixture(
  () => new TestEnvironment({ every: withTrust(createReferenceEntry("everything")), s: createStubEntry() }),
);

describe.each(GATEWAY_ROUTES)("by %s", (route) => {
  const connectByRoute = (testEnv, kind, settings) => connectGatewayClient(testEnv, kind, { ...settings, route });

  describe.each(CLIENT_KINDS)("the SDK's %s client", (kind) => {
    describe.each(route === "stdio" ? ["on-demand servers", "serve's servers"] : ["on-demand servers"])(
      "with %s",
      (serverMode) => {
        async function connectNewClient(servers, options) {
          const testEnv = new TestEnvironment(servers);
          if (serverMode === "serve's servers") await testEnv.startServe();
          return { testEnv, ...(await connectByRoute(testEnv, kind, options)) };
        }

        test("calls servers of legacy and modern revisions, with images, progress and errors", async () => {
          const testEnv = getSharedTestEnv(serverMode);
          const { listTools, callTool, callToolForText } = await connectByRoute(testEnv, kind);
          expect(await listTools()).toContainEqual(
            expect.objectContaining({ name: "mcp__old__echo", description: "[MCP:old] The echo tool." }),
          );
          for (const server of ["old", "new"]) {
            const progress = [];
            expect(await callToolForText(`mcp__${server}__echo`, { message: server })).toBe(server);
            await callTool(`mcp__${server}__progress`, {}, { onprogress: (step) => progress.push(step) });
            expect(progress[0]).toEqual({ progress: 1, total: 2 });
          }
          const result = {
            content: [{ type: "image", mimeType: "image/png", data: "aGk=" }],
            structuredContent: { a: 1 },
          };
          expect(await callTool("mcp__old__result", { json: JSON.stringify(result) })).toMatchObject(result);
          expect(await callTool("mcp__old__fail")).toMatchObject({
            isError: true,
            content: [{ text: "upstream timeout" }],
          });
          await expect(callTool("mcp__old__throw")).rejects.toMatchObject({ code: -32000 });
          if (route === "call_tool") expect(await callToolForText("mcp__old__nope")).toContain("there is no tool");
          else await expect(callTool("mcp__old__nope")).rejects.toMatchObject({ code: -32602 });
          expect(getReceivedMessages(testEnv, "(started)").length).toBe(2);
        });

        test("receives a server's elicitation across revisions, and the tool runs once", async () => {
          const elicit = () => ({ action: "accept", content: { name: "Ada" } });
          const testEnv = getSharedTestEnv(serverMode);
          const { callToolForText } = await connectByRoute(testEnv, kind, { elicit });
          const previousCallCount = getReceivedMessages(testEnv, "tools/call").length;
          for (const server of ["old", "new"])
            expect(JSON.parse(await callToolForText(`mcp__${server}__elicit`))).toMatchObject(elicit());
          expect(getReceivedMessages(testEnv, "tools/call").length).toBe(previousCallCount + 1);
        });

        test("cancels a call at the server", async () => {
          const { testEnv, callTool } = await connectNewClient({ s: withTrust(createStubEntry()) });
          const controller = new AbortController();
          const pendingCall = callTool("mcp__s__hang", {}, { signal: controller.signal }).catch(() => "cancelled");
          await waitUntil(() => getReceivedMessages(testEnv, "tools/call").length === 1);
          controller.abort();
          expect(await pendingCall).toBe("cancelled");
          await waitUntil(() => getReceivedMessages(testEnv, "notifications/cancelled").length === 1);
        });

        test("approves once, for the session, or not", async () => {
          const responses = [
            { action: "decline" },
            { action: "accept", content: { approve: "once" } },
            { action: "accept", content: { approve: "session" } },
            { action: "cancel" },
          ];
          const elicitedMessages = [];
          const { testEnv, callTool } = await connectNewClient(
            { s: createStubEntry() },
            { elicit: ({ message }) => responses[elicitedMessages.push(message) - 1] },
          );
          // A modern client on HTTP has no session to hold an approval.
          const isSessionless = route === "HTTP" && kind === "2.x modern";
          if (isSessionless) responses.splice(3, 0, responses[1]);
          const refusals = [];
          for (const tool of ["echo", "echo", "echo", "echo", "count"])
            refusals.push((await callTool(`mcp__s__${tool}`, { message: "hi" })).isError === true);
          expect([refusals, elicitedMessages.length, getReceivedMessages(testEnv, "tools/call").length]).toEqual([
            [true, false, false, false, true],
            isSessionless ? 5 : 4,
            3,
          ]);
          expect(elicitedMessages[0]).toMatch(/mcp__s__echo.*"message": "hi"/s);
        });

        test("applies a config edit without a restart", async () => {
          const { testEnv, listToolNames, callTool, notified } = await connectNewClient({
            a: withTrust(createStubEntry()),
          });
          await listToolNames();
          testEnv.writeServers({ b: withTrust(createStubEntry()) });
          await waitUntil(() => notified.includes(TOOL_LIST_CHANGED));
          await waitUntil(async () => (await listToolNames()).includes("mcp__b__echo"));
          expect(await listToolNames()).not.toContain("mcp__a__echo");
          expect(await callTool("mcp__a__count")).toMatchObject({
            isError: true,
            content: [{ text: expect.stringContaining("was removed") }],
          });
        });
      },
    );

    test("with --frozen keeps the servers that it started with, and adds new plugins", async () => {
      const testEnv = new TestEnvironment({ a: withTrust(createStubEntry()) });
      const { listToolNames, listTools, callTool } = await connectByRoute(testEnv, kind, { flags: ["--frozen"] });
      const initialNames = await listToolNames();
      testEnv.writeServers({ b: withTrust(createStubEntry()) });
      expect(await listToolNames()).toEqual(initialNames);
      if (route !== "call_tool") expect((await listTools())[0]._meta).toEqual({ "chatcli/state": "removed" });
      expect((await callTool("mcp__a__count")).content[0].text).toContain("was removed");
      testEnv.write("extra/plugin.json", { name: "extra", mcpServers: { p: createStubEntry() } });
      await testEnv.runSuccessfully("plugins install extra --yes");
      expect((await listToolNames()).filter((name) => name.endsWith("echo"))).toEqual([
        "mcp__a__echo",
        expect.stringMatching(/p__echo$/),
      ]);
    });

    test("reads resources, templates and prompts", async () => {
      const { client, callTool } = await connectByRoute(getReferenceTestEnv(), kind);
      const [{ uri }] = (await client.listResources()).resources;
      expect((await client.readResource({ uri })).contents[0].uri).toBe(uri);
      expect((await client.listResourceTemplates()).resourceTemplates.length).toBeGreaterThan(0);
      const link = (await callTool("mcp__every__get-resource-links", { count: 2 })).content.at(-1);
      expect((await client.readResource({ uri: link.uri })).contents.length).toBe(1);
      expect((await client.listPrompts()).prompts.map(({ name }) => name)).toContain("mcp__every__args-prompt");
      expect(
        (await client.getPrompt({ name: "mcp__every__args-prompt", arguments: { city: "Recife" } })).messages[0].content
          .text,
      ).toContain("Recife");
    });
  });
});
