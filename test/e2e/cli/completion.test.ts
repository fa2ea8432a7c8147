import { describe, expect, test } from "bun:test";
import { chmodSync, readdirSync } from "node:fs";
import { listPublicCommands } from "../../../cmd/cli/command-table.ts";
import { registerCleanup } from "../../support/cleanup.ts";
import { createStubEntry, getReceivedMessages } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

/** The completion candidates at the end of a line. */
async function listCandidates(testEnv, line) {
  const [kind, ...lines] = (await testEnv.runSuccessfully(["__complete", "fish", "--", `chatcli ${line}`])).split("\n");
  return kind === "files" ? kind : lines.map((line) => line.split("\t")[0]);
}

describe("candidates", () => {
  test("commands, subcommands and flags come from their definitions", async () => {
    const testEnv = new TestEnvironment();
    expect(await listCandidates(testEnv, "")).toEqual(listPublicCommands().map(([name]) => name));
    for (const [name, { subcommands }] of listPublicCommands())
      if (subcommands) expect(await listCandidates(testEnv, `--json ${name} `)).toEqual(Object.keys(subcommands));
    expect(await listCandidates(testEnv, "channels clear --json -")).toEqual(["--yes", "--mcp-config", "--help"]);
    expect(await listCandidates(testEnv, "completion ")).toEqual(["bash", "zsh", "fish"]);
    expect(await listCandidates(testEnv, "triggers validate --format ")).toEqual(["text", "json", "github"]);
    expect(await listCandidates(testEnv, "call --timeout ")).toEqual([]);
    expect(await listCandidates(testEnv, "nonsense ")).toEqual([]);
    for (const line of ["--mcp-config ", "call --output=", "call demo echo message@="])
      expect(await listCandidates(testEnv, line)).toBe("files");
  });

  test("nothing is started, and a server's tools are candidates once they have been listed", async () => {
    const testEnv = new TestEnvironment({
      one: { ...createStubEntry(), disabledTools: ["delete_item"] },
      two: createStubEntry(),
    });
    expect(await listCandidates(testEnv, "call --timeout 5 ")).toEqual(["one", "two", "demo"]);
    for (const line of ["config remove ", "config disable ", "channels --server "])
      expect(await listCandidates(testEnv, line)).toEqual(["one", "two", "demo"]);
    expect(await listCandidates(testEnv, "call one ")).toEqual([]);
    expect([testEnv.listProcesses(), getReceivedMessages(testEnv)]).toEqual([[], []]);

    await testEnv.runSuccessfully("tools one");
    const expectToolCandidates = async () => {
      expect(await listCandidates(testEnv, "call one ")).toContain("echo");
      expect(await listCandidates(testEnv, "tools one ")).not.toContain("delete_item");
      expect(await listCandidates(testEnv, "call one mcp_echo ")).toEqual(["message="]);
      expect(await listCandidates(testEnv, "call one echo message=hi ")).toEqual([]);
      expect(await listCandidates(testEnv, "call two ")).toEqual([]);
    };
    await expectToolCandidates();
    expect(await listCandidates(testEnv, "call one typed tags=a ")).toContain("tags=");
    expect(await listCandidates(testEnv, "call one typed level=")).toEqual(["level=1", "level=2", "level=max"]);
    expect(await listCandidates(testEnv, "call one typed dryRun=")).toEqual(["dryRun=true", "dryRun=false"]);

    await testEnv.runSuccessfully("stop");
    await expectToolCandidates();
    expect([testEnv.listProcesses(), getReceivedMessages(testEnv, "(started)").length]).toEqual([[], 1]);
  });

  test("a --mcp-config on the line is read, and does not affect the running servers", async () => {
    const testEnv = new TestEnvironment({ one: createStubEntry() });
    testEnv.write("../other.json", { mcpServers: { other: createStubEntry() } });
    const pid = await testEnv.runSuccessfully("call one pid");
    expect(await listCandidates(testEnv, "--mcp-config ~/other.json call ")).toEqual(["other", "demo"]);
    expect(await listCandidates(testEnv, "call --mcp-config ../other.json other ")).toEqual([]);
    expect(await testEnv.runSuccessfully("call one pid")).toBe(pid);
  });

  test("names that would parse as flags or contain control codes are omitted", async () => {
    const testEnv = new TestEnvironment({
      one: createStubEntry({ tools: ["--yes", "zz\x1b[2J", "zz\nfiles", "zz\tb", "zz"] }),
    });
    await testEnv.runSuccessfully("tools one");
    expect((await listCandidates(testEnv, "call one ")).filter((word) => /yes|zz|files/.test(word))).toEqual(["zz"]);
  });

  test("an unknown shell is a usage error", async () => {
    expect(await new TestEnvironment().run("completion csh")).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining("bash, zsh or fish"),
    });
  });
});

const SHELLS = {
  bash: { flags: ["--norc", "--noprofile"], load: 'eval "$(chatcli completion bash)"' },
  zsh: { flags: ["--no-rcs"], load: 'eval "$(chatcli completion zsh)"' },
  fish: { flags: ["--no-config", "--private"], load: "chatcli completion fish | source" },
};

/** Starts a real shell. The returned function types a line, and resolves to the arguments that the shell parsed. */
async function startInteractiveShell(testEnv, shell) {
  const recordArguments = `printf '%s\\n' "$@" > "$TEST_ROOT/draft" && mv "$TEST_ROOT/draft" "$TEST_ROOT/argv"`;
  const script = `#!/bin/sh\ncase $1 in __complete | completion) exec ${testEnv.program.join(" ")} "$@" ;; esac\n${recordArguments}\n`;
  chmodSync(testEnv.write("../bin/chatcli", script), 0o755);
  const { program } = testEnv;
  testEnv.program = [shell];
  const session = testEnv.startTerminal(SHELLS[shell].flags, {
    env: { PATH: `${testEnv.dir}/bin:${testEnv.env.PATH}`, LANG: "C.UTF-8" },
  });
  testEnv.program = program;
  // An interactive shell ignores the test environment's SIGTERM.
  registerCleanup(() => {
    session.typeText("\x15exit\r");
    return session.done;
  });
  session.typeText(`${SHELLS[shell].load}\r`);
  return async (keys) => {
    testEnv.write("../argv", "");
    session.typeText(`chatcli ${keys}\r`);
    const argv = await waitUntil(() => testEnv.read("../argv")).catch(() => {
      throw new Error(`nothing ran for ${JSON.stringify(keys)}:\n${session.screen}`);
    });
    return argv.trimEnd().split("\n");
  };
}

for (const shell of Object.keys(SHELLS)) {
  test.skipIf(!Bun.which(shell))(`Tab completes in ${shell}, and a server's names stay text`, async () => {
    const unsafeNames = [
      "q1$(touch x)",
      "q2`touch x`",
      "q3; touch x",
      "q4(touch x)",
      `q5'"\\ !! *`,
      "q6:a=b{c,d}é",
      "q7>x&",
    ];
    const testEnv = new TestEnvironment({ "io.github/a:b": createStubEntry({ tools: [...unsafeNames, "two words"] }) });
    testEnv.write("notes file.txt", "");
    await testEnv.startServe();
    const typeLine = await startInteractiveShell(testEnv, shell);
    const call = ["call", "io.github/a:b"];

    expect(await typeLine("cal\tio\tech\tmes\thi --dir\t")).toEqual([...call, "echo", "message=hi", "--direct"]);
    expect(await typeLine("call io.github/a:\ttyped level=m\t")).toEqual([...call, "typed", "level=max"]);
    expect(await typeLine("call io\t'two\t")).toEqual([...call, "two words"]);
    expect(await typeLine("call io\ttwo\\ \t")).toEqual([...call, "two words"]);
    expect(await typeLine("call io\techo message@=no\t")).toEqual([...call, "echo", "message@=notes file.txt"]);
    expect(await typeLine("tools --mcp-config no\t")).toEqual(["tools", "--mcp-config", "notes file.txt"]);
    for (const name of unsafeNames) expect(await typeLine(`call io\t${name.slice(0, 2)}\t`)).toEqual([...call, name]);
    expect(readdirSync(testEnv.cwd)).toEqual(["notes file.txt"]);
  });
}
