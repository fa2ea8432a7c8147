import { describe, expect, test } from "bun:test";
import {
  BUN_PATH,
  createEverythingEntry,
  createFixtureEntry,
  createReferenceEntry,
  createStubEntry,
  getReceivedMessages,
  startHttpServer,
} from "../../support/servers.ts";
import { DENO_COMMAND, PROJECT_ROOT, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

describe("real servers", () => {
  test.each(["stdio", "sse", "http"])("server-everything over %s", async (transport) => {
    const testEnv = new TestEnvironment({ every: await createEverythingEntry(transport) });
    expect(await testEnv.runSuccessfully("call every echo message=hi")).toBe("Echo: hi");
    expect(await testEnv.runSuccessfully("call every get-sum a=2 b=40 --direct")).toContain("42");
    expect(await testEnv.runJson("tools every")).toContainEqual(
      expect.objectContaining({ name: "echo", server: "every" }),
    );
    expect((await testEnv.getServerStatus("every")).transport).toBe(transport);
  });

  test("server-filesystem", async () => {
    const testEnv = new TestEnvironment({ files: createReferenceEntry("filesystem", ".") });
    await testEnv.runSuccessfully(["call", "files", "write_file", `path=${testEnv.cwd}/a.txt`, "content@=-"], {
      stdin: "héllo\n",
    });
    expect(testEnv.read("a.txt")).toBe("héllo\n");
    expect(await testEnv.runSuccessfully(`call files read_text_file path=${testEnv.cwd}/a.txt`)).toBe("héllo");
    expect(await testEnv.run("call files read_text_file path=/etc/passwd")).toMatchObject({ exitCode: 1, stdout: "" });
  });

  test("server-memory", async () => {
    const testEnv = new TestEnvironment({
      memory: { ...createReferenceEntry("memory"), env: { MEMORY_FILE_PATH: "${HOME}/memory.jsonl" } },
    });
    await testEnv.runSuccessfully(
      'call memory create_entities entities={"name":"Ada","entityType":"person","observations":[]}',
    );
    expect((await testEnv.runJson("call memory open_nodes names=Ada")).structuredContent.entities[0].name).toBe("Ada");
  });

  test("a server on the SDK's 1.x line", async () => {
    expect(
      await new TestEnvironment({ old: createFixtureEntry("sdk1") }).runSuccessfully("call old echo message=hi"),
    ).toBe("hi");
  });

  test("the built-in demo needs no config", async () => {
    const testEnv = new TestEnvironment();
    expect(await testEnv.runSuccessfully("call demo echo message=hi")).toBe("hi");
    expect(await testEnv.runSuccessfully("call demo slow seconds=0.01")).toBe("Done after 0.01 seconds.");
  });
});

describe.each(["stdio", "http"])("2026-07-28 over %s", (transport) => {
  const createModernEntry = async () =>
    transport === "stdio"
      ? createFixtureEntry("modern")
      : { url: (await startHttpServer(createFixtureEntry("modern"), "/mcp")).url };

  test("is negotiated without a second start", async () => {
    const testEnv = new TestEnvironment({ modern: await createModernEntry() });
    expect(await testEnv.runSuccessfully("call modern echo message=hi")).toBe("hi");
    expect((await testEnv.getServerStatus("modern")).protocol).toBe("2026-07-28");
    expect(getReceivedMessages(testEnv, "(started)").length).toBe(transport === "stdio" ? 1 : 0);
  });

  test("input is sent in the continuation, with the server's state", async () => {
    const testEnv = new TestEnvironment({ modern: await createModernEntry() });
    expect(JSON.parse(await testEnv.runSuccessfully("call modern elicit --answer name=Ada"))).toEqual({
      action: "accept",
      content: { name: "Ada" },
      state: "round-1",
    });
  });

  test("a timeout cancels the call", async () => {
    const testEnv = new TestEnvironment({ modern: await createModernEntry() });
    await testEnv.runSuccessfully("call modern echo message=warm");
    expect((await testEnv.run("call modern hang --timeout 300ms")).exitCode).toBe(5);
    await waitUntil(async () => (await testEnv.runSuccessfully("call modern cancelled")) === "1");
  });

  test("an error that only looks like a header mismatch does not cause a resend", async () => {
    const testEnv = new TestEnvironment({ modern: await createModernEntry() });
    await testEnv.runSuccessfully("call modern echo message=warm");
    expect([
      (await testEnv.run("call modern mismatch")).exitCode,
      await testEnv.runSuccessfully("call modern runs"),
    ]).toEqual([1, "1"]);
  });

  test("list_changed refreshes the tools", async () => {
    const testEnv = new TestEnvironment({ modern: await createModernEntry() });
    await testEnv.runSuccessfully("tools modern");
    await testEnv.runSuccessfully("call modern add_tool name=fresh");
    await waitUntil(async () => (await testEnv.runSuccessfully("tools modern")).includes("fresh"));
  });

  test("a pinned older revision is not changed", async () => {
    const testEnv = new TestEnvironment({ modern: { ...(await createModernEntry()), protocol: "2025-06-18" } });
    const { exitCode, stderr } = await testEnv.run("call modern echo message=hi");
    expect(exitCode).toBe(4);
    expect(stderr).toContain('Remove "protocol"');
  });
});

test("mirrored arguments are sent as headers, encoded where needed", async () => {
  const testEnv = new TestEnvironment({
    modern: { url: (await startHttpServer(createFixtureEntry("modern"), "/mcp")).url },
  });
  expect(await testEnv.runSuccessfully("call modern region region=eu-1")).toBe("eu-1");
  expect(await testEnv.runSuccessfully("call modern region region=São\nPaulo")).toBe(
    `=?base64?${Buffer.from("São\nPaulo").toString("base64")}?=`,
  );
});

test.each(["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])(
  "revision %s, chosen by the server or pinned",
  async (protocol) => {
    const testEnv = new TestEnvironment({
      chosen: createStubEntry({ protocol }),
      pinned: { ...createStubEntry(), protocol },
    });
    expect((await testEnv.runJson("status")).servers.map((server) => server.protocol)).toEqual([protocol, protocol]);
  },
);

test.each([
  ["Deno", DENO_COMMAND],
  ["Bun, from source", [BUN_PATH, `${PROJECT_ROOT}/cmd/chatcli.ts`]],
])("under %s a call starts a daemon, and the next reuses it", async (_, program) => {
  const testEnv = new TestEnvironment({ s: createStubEntry() }, program);
  expect(await testEnv.run("call s count")).toEqual({ exitCode: 0, stdout: "1\n", stderr: "" });
  expect(await testEnv.runSuccessfully("call s count")).toBe("2");
  expect(await testEnv.runSuccessfully("call demo echo message=hi")).toBe("hi");
  expect(testEnv.listDaemons().length).toBe(1);
});
