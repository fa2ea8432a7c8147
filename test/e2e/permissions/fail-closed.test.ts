import { describe, expect, test } from "bun:test";
import { chmodSync, existsSync, mkdirSync, readdirSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import {
  CONFIG_FORMATS,
  convertToFormat,
  createProjectEnvironment,
  getUserConfigPath,
  listToolNames,
} from "../../support/config.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const DENY_RULE = '[[permission.rules]]\ndecision = "deny"\npattern = "mcp__s__count"\n';

function createSymlink(target, path) {
  mkdirSync(dirname(path), { recursive: true });
  rmSync(path, { force: true });
  symlinkSync(target, path);
}

/** Root bypasses file permissions, so the command drops those capabilities. */
const getUnprivilegedCommand = (testEnv) =>
  process.getuid() === 0
    ? ["setpriv", "--bounding-set=-dac_override,-dac_read_search", ...testEnv.program]
    : testEnv.program;

describe("a path that cannot be resolved refuses the call", () => {
  const PATHS = [".chatcli/config.toml", ".jarvis-code/config.toml", ".jarvis-code", "work/.mcp.json", "work/.chatcli"];
  const LINKS = [
    ["a broken link", () => "/no/such/path", "is a link to /no/such/path, which does not exist"],
    ["a loop", (path) => path, /too many/i],
  ];
  for (const [kind, target, reason] of LINKS)
    test.each(PATHS)(`${kind} at %s`, async (name) => {
      const testEnv = new TestEnvironment({ s: createStubEntry() });
      const path = join(testEnv.dir, name);
      await testEnv.runSuccessfully("tools s");
      createSymlink(target(path), path);
      const { exitCode, stderr } = await testEnv.run("call s count");
      expect([exitCode, getReceivedMessages(testEnv, "tools/call")]).toEqual([3, []]);
      expect(stderr).toContain(path);
      expect(stderr).toMatch(reason);
      expect((await testEnv.run("config validate")).exitCode).toBe(1);
      rmSync(path);
      expect(await testEnv.runSuccessfully("call s count")).toBe("1");
    });

  test("a directory without search permission", async () => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    const directory = dirname(testEnv.write("../.jarvis-code/config.toml", DENY_RULE));
    chmodSync(directory, 0);
    const { exitCode, stderr } = await testEnv.run("call s count --direct", {
      program: getUnprivilegedCommand(testEnv),
    });
    chmodSync(directory, 0o700);
    expect([exitCode, stderr]).toEqual([3, expect.stringMatching(/permission denied/i)]);
  });

  test("a user file that is a dangling symlink does not expose the entry that it overrides", async () => {
    const testEnv = new TestEnvironment();
    testEnv.write("../.jarvis-code/mcp.json", { mcpServers: { s: createStubEntry() } });
    createSymlink(
      testEnv.write("dotfiles/s.json", { mcpServers: { s: { ...createStubEntry(), disabledTools: ["count"] } } }),
      getUserConfigPath(testEnv),
    );
    await testEnv.startServe();
    expect((await testEnv.run("call s count")).exitCode).toBe(6);
    renameSync(join(testEnv.cwd, "dotfiles"), join(testEnv.cwd, "moved"));
    expect((await testEnv.run("call s count")).exitCode).not.toBe(0);
    await testEnv.run("reload");
    testEnv.write("dotfiles/s.json", "{");
    expect((await testEnv.run("call s count")).exitCode).not.toBe(0);
    expect(getReceivedMessages(testEnv, "tools/call")).toEqual([]);
  });
});

test.each([
  [false, 0],
  [true, 3],
])("an unreadable working directory matters only if it was trusted (%p)", async (trusted, exitCode) => {
  const testEnv = createProjectEnvironment({ s: createStubEntry() });
  if (trusted) await testEnv.runSuccessfully("trust --yes");
  const script = `chmod 0 . && ${getUnprivilegedCommand(testEnv).join(" ")} config list; code=$?; chmod 700 "$PWD"; exit $code`;
  expect((await testEnv.runShell(script)).exitCode).toBe(exitCode);
});

test.each([
  ["mcp_servers.json", "config add x -- x"],
  ["trust.json", "trust --yes"],
  ["trust.json", "trust --list"],
  ["plugins.json", "plugins list"],
  ["plugins.json", "plugins install kit"],
])("a dangling symlink at %s stops %s, and nothing is written at its target", async (name, command) => {
  const testEnv = createProjectEnvironment({ s: createStubEntry() });
  testEnv.write("kit/plugin.json", { mcpServers: { p: createStubEntry() } });
  createSymlink(join(testEnv.dir, "unmounted", name), join(testEnv.home, name));
  const { exitCode, stderr } = await testEnv.run(command);
  expect([exitCode, stderr]).toEqual([3, expect.stringContaining("which does not exist")]);
  expect(existsSync(join(testEnv.dir, "unmounted"))).toBe(false);
});

test("logins that cannot be read do not turn a call into an anonymous one", async () => {
  const server = await startStubHttpServer();
  const testEnv = new TestEnvironment({ s: { url: server.url } });
  createSymlink("/no/such/path", join(testEnv.home, "logins"));
  const { exitCode, stderr } = await testEnv.run("call s count");
  expect([exitCode, stderr]).toEqual([3, expect.stringContaining("logins is a link")]);
});

describe.each([
  ["JARVIS_CODE_HOME", "rules", "rules/config.toml"],
  ["HOME", "me", "me/.jarvis-code/config.toml"],
])("a relative %s starts from the caller's directory", (variable, value, file) => {
  test.each(["warm", "serve"])("%s", async (route) => {
    const testEnv = new TestEnvironment({ s: createStubEntry() });
    testEnv.write(file, DENY_RULE);
    if (route === "serve") await testEnv.startServe();
    const env = { CHATCLI_HOME: testEnv.home, [variable]: value };
    expect((await testEnv.run("call s count", { env })).exitCode).toBe(6);
    expect(readdirSync(testEnv.cwd)).toEqual([value]);
  });
});

test.each(CONFIG_FORMATS)("a * in a tool list matches any characters (%s form)", async (form) => {
  const testEnv = new TestEnvironment(
    convertToFormat(form, {
      s: { ...createStubEntry(), disabledTools: ["cou*"] },
      t: { ...createStubEntry(), enabledTools: ["*unt"] },
    }),
  );
  expect((await testEnv.run("call s count")).exitCode).toBe(6);
  expect(await listToolNames(testEnv, "s")).toContain("echo");
  expect(await listToolNames(testEnv, "t")).toEqual(["count"]);
});
