import { expect, test } from "bun:test";
import { createReferenceEntry, createStubEntry } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const TEXT_TEMPLATE = "demo://resource/dynamic/text/{resourceId}";
const setUp = () => new TestEnvironment({ all: createReferenceEntry("everything"), bare: createStubEntry() });

test("resources are listed with their templates, and a failing server hides no other", async () => {
  const testEnv = setUp();
  const items = await testEnv.runJson("resources list");
  expect(items).toContainEqual(expect.objectContaining({ server: "all", uriTemplate: TEXT_TEMPLATE }));
  expect(items.some(({ uri }) => uri)).toBe(true);
  expect((await testEnv.runJson("resources list all --templates")).filter(({ uri }) => uri)).toEqual([]);
  expect(await testEnv.runSuccessfully("resources all")).toMatch(/^NAME +URI\n/);
  expect(await testEnv.run("resources list bare")).toEqual({
    exitCode: 0,
    stdout: "",
    stderr: "There are no resources.\n",
  });
  expect(testEnv.listDaemons()).toHaveLength(1);
  testEnv.writeServers({ all: createReferenceEntry("everything"), broken: { command: "no-such-program" } });
  const { exitCode, stdout } = await testEnv.run("resources list");
  expect([exitCode, stdout.includes(TEXT_TEMPLATE)]).toEqual([4, true]);
});

test("a resource is read unchanged, a template is expanded, and a blob is saved", async () => {
  const testEnv = setUp();
  const [{ uri }] = await testEnv.runJson("resources list all");
  const { contents } = await testEnv.runJson(`resources read all ${uri}`);
  expect((await testEnv.run(`resources read all ${uri}`)).stdout).toBe(contents[0].text);
  expect(await testEnv.runSuccessfully(`resources read all ${TEXT_TEMPLATE} resourceId=7`)).toStartWith("Resource 7:");
  const path = await testEnv.runSuccessfully("resources read all demo://resource/dynamic/blob/3 --output saved");
  expect(path).toStartWith(`${testEnv.cwd}/saved/`);
  expect(testEnv.read(path)).toStartWith("Resource 3:");
});

test("prompts are listed and rendered, with every value as text", async () => {
  const testEnv = setUp();
  expect(await testEnv.runSuccessfully("prompts list all")).toMatch(/args-prompt +city \[state\]/);
  expect(await testEnv.runSuccessfully("prompts get all args-prompt city=007")).toBe("What's weather in 007?");
  const { messages } = await testEnv.runJson("prompts get all args-prompt city@=- state:=5", { stdin: "Oslo" });
  expect(messages[0].content.text).toContain("Oslo, 5");
});

test("errors name their cause", async () => {
  const testEnv = setUp();
  for (const [command, exitCode, stderr] of [
    ["resources read all", 2, "the URI is missing"],
    [`resources read all ${TEXT_TEMPLATE}`, 2, "Add resourceId="],
    [`resources read all ${TEXT_TEMPLATE} resourceID=1`, 2, 'no variable "resourceID"'],
    ["resources read all demo://{open", 2, "not a valid template"],
    ["resources read all demo://nothing", 1, "not found"],
    ["prompts get all arg-prompt", 2, "args-prompt"],
    ["prompts get all args-prompt", 2, "Add city="],
    ["prompts get all args-prompt city=a stat=b", 2, "state"],
  ]) {
    const result = await testEnv.run(command);
    expect(result.stderr).toContain(stderr);
    expect(result.exitCode).toBe(exitCode);
  }
});
