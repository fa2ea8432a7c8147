// With --no-check and JSON arguments, a call does not depend on tools/list.
import { expect, test } from "bun:test";
import { createScriptedEntry } from "../../support/scripted.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const UNCHECKED_CALL = 'call s echo --args {"message":"hi"} --no-check';

const rejectList = ({ id, method }, { send }) => {
  if (method === "tools/list") return !send({ id, error: { code: -32603, message: "no database" } });
};
const exitOnList = ({ method }) => {
  if (method === "tools/list") process.exit(1);
};
const ignoreList = ({ method }) => {
  if (method === "tools/list") return true;
};

test.each([
  ["fails", rejectList],
  ["crashes the server", exitOnList],
  ["gets no response", ignoreList],
])("the call is sent although tools/list %s", async (_, hook) => {
  const testEnv = new TestEnvironment({ s: createScriptedEntry(hook) });
  expect(await testEnv.run(`${UNCHECKED_CALL} --timeout 8s`)).toEqual({ exitCode: 0, stdout: "ran\n", stderr: "" });
});

test("name=value pairs and checked calls still need the list", async () => {
  const testEnv = new TestEnvironment({ s: createScriptedEntry(rejectList) });
  for (const command of ["call s echo message=hi --no-check", 'call s echo --args {"message":"hi"}']) {
    expect(await testEnv.run(command)).toMatchObject({ exitCode: 4, stderr: expect.stringContaining("no database") });
  }
});

test("filters and permission rules apply without the list", async () => {
  const testEnv = new TestEnvironment({ s: createScriptedEntry(rejectList, { disabledTools: ["echo"] }) });
  expect((await testEnv.run(UNCHECKED_CALL)).exitCode).toBe(6);
  testEnv.writeServers({ s: createScriptedEntry(rejectList) });
  const denyRule = '[[permission.rules]]\ndecision = "deny"\npattern = "mcp__s__echo"\n';
  testEnv.writeSettings(denyRule);
  expect((await testEnv.run(UNCHECKED_CALL)).exitCode).toBe(6);
  // A condition relies on arguments that were validated against the tool's schema.
  testEnv.writeSettings(`${denyRule}when = "args.message == 'other'"`);
  expect(await testEnv.run(UNCHECKED_CALL)).toMatchObject({ exitCode: 4, stdout: "" });
});
