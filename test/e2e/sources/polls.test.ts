import { expect, test } from "bun:test";
import { DatabaseSync } from "node:sqlite";
import { createScriptedEntry } from "../../support/scripted.ts";
import { createReferenceEntry } from "../../support/servers.ts";
import { isProcessAlive, TestEnvironment } from "../../support/test-environment.ts";
import { listStoredMessages, writeTriggersFile } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const POLL_CONFIG = { server: "memory", tool: "read_graph", every: "100ms" };
const createEntity = (name, ...observations) => ({ name, entityType: "pod", observations });

async function startPollServe(source) {
  const testEnv = new TestEnvironment();
  const writeGraph = (...entities) =>
    testEnv.write("graph.jsonl", entities.map((entity) => JSON.stringify({ type: "entity", ...entity })).join("\n"));
  testEnv.writeServers({
    memory: { ...createReferenceEntry("memory"), env: { MEMORY_FILE_PATH: writeGraph(createEntity("old")) } },
  });
  writeTriggersFile(testEnv, { sources: [{ name: "graph", poll: POLL_CONFIG, ...source }] });
  const { pid } = await testEnv.startServe();
  const openDatabase = () => new DatabaseSync(`${testEnv.home}/mcp/state.db`, { timeout: 5000 });
  const database = openDatabase();
  await waitUntil(() => database.prepare("SELECT 1 FROM checkpoints WHERE name = 'poll graph'").get());
  database.close();
  const waitForChanges = async (count) => {
    await waitUntil(async () => (await listStoredMessages(testEnv)).length >= count);
    return (await listStoredMessages(testEnv)).map(({ metadata, content }) => [metadata.change, JSON.parse(content)]);
  };
  const addEntity = (name) =>
    testEnv.runSuccessfully(["call", "memory", "create_entities", `entities:=${JSON.stringify([createEntity(name)])}`]);
  return { testEnv, pid, writeGraph, waitForChanges, addEntity, openDatabase };
}

test("server-memory's added and changed entities are each reported once, across a restart", async () => {
  const { testEnv, writeGraph, waitForChanges, addEntity } = await startPollServe({ each: "entities", key: "name" });
  await addEntity("api");
  await waitForChanges(1);
  await testEnv.runSuccessfully("serve --stop");
  writeGraph(createEntity("old"), createEntity("api", "restarted"));
  await testEnv.startServe();
  await waitForChanges(2);
  await addEntity("last");
  expect(await waitForChanges(3)).toEqual([
    ["added", createEntity("api")],
    ["changed", createEntity("api", "restarted")],
    ["added", createEntity("last")],
  ]);
});

test("a crash between storing a change and saving the checkpoint does not report it again", async () => {
  const { testEnv, pid, waitForChanges, addEntity, openDatabase } = await startPollServe({
    each: "entities",
    key: "name",
  });
  const lockingDatabase = openDatabase();
  lockingDatabase.exec("BEGIN IMMEDIATE");
  await addEntity("api");
  await waitForChanges(1);
  process.kill(pid, "SIGKILL");
  await waitUntil(() => !isProcessAlive(pid));
  lockingDatabase.close();
  await testEnv.startServe();
  await addEntity("last");
  expect((await waitForChanges(2)).map(([, { name }]) => name)).toEqual(["api", "last"]);
});

test("without each the whole result is reported, and a failed poll shows in status and keeps its baseline", async () => {
  const { testEnv, writeGraph, waitForChanges } = await startPollServe({});
  const getWarnings = async () => (await testEnv.runJson("status")).warnings.join();
  testEnv.writeSettings('[[permission.rules]]\ndecision = "deny"\npattern = "read_graph"');
  await waitUntil(async () => /^source "graph" is failing: .*refused/.test(await getWarnings()));
  writeGraph(createEntity("new"));
  testEnv.writeSettings("");
  expect(await waitForChanges(1)).toEqual([["changed", { entities: [createEntity("new")], relations: [] }]]);
  expect((await listStoredMessages(testEnv))[0].content).toBe(await testEnv.runSuccessfully("call memory read_graph"));
  expect(await getWarnings()).toBe("");
});

test("items that share a key do not hide each other, and a key that no item has is a failure", async () => {
  const { testEnv, writeGraph, waitForChanges } = await startPollServe({ each: "entities", key: "entityType" });
  writeGraph(createEntity("new"), createEntity("old"));
  expect((await waitForChanges(1))[0]).toEqual(["changed", createEntity("new")]);
  writeTriggersFile(testEnv, { sources: [{ name: "graph", poll: POLL_CONFIG, each: "entities", key: "nmae" }] });
  await waitUntil(async () =>
    (await testEnv.runJson("status")).problems.join().includes('source "graph" is failing: no item has "nmae"'),
  );
});

test("each reads structuredContent for a list in the Python SDK's format, whatever its length", async () => {
  const returnGrowingList = ({ method }, server) => {
    if (method !== "tools/call") return undefined;
    server.state.length = Math.min((server.state.length ?? -1) + 1, 3);
    const result = ["a", "b", "c"].slice(0, server.state.length).map((id) => ({ id, result: ["nested"] }));
    return {
      content: result.map((item) => ({ type: "text", text: JSON.stringify(item) })),
      structuredContent: { result },
    };
  };
  const testEnv = new TestEnvironment({ s: createScriptedEntry(returnGrowingList) });
  const poll = { server: "s", tool: "t", every: "100ms" };
  writeTriggersFile(testEnv, { sources: [{ name: "list", poll, each: "result", key: "id" }] });
  await testEnv.startServe();
  await waitUntil(async () => (await listStoredMessages(testEnv)).length >= 3);
  expect((await listStoredMessages(testEnv)).map(({ content }) => JSON.parse(content).id)).toEqual(["a", "b", "c"]);
  expect(testEnv.read(`${testEnv.home}/chatcli.log`)).not.toContain("is failing");
});
