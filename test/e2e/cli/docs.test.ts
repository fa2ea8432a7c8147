import { expect, test } from "bun:test";
import { existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { listPublicCommands } from "../../../cmd/cli/command-table.ts";
import { BINARY_COMMAND, PROJECT_ROOT, TestEnvironment } from "../../support/test-environment.ts";
import { waitUntil } from "../../support/wait-until.ts";

const PAGES = ["README.md", ...new Bun.Glob("docs/*.md").scanSync(PROJECT_ROOT)];
const readPage = (page) => readFileSync(join(PROJECT_ROOT, page), "utf8");
const getCodeBlocks = (page, language) =>
  [...readPage(page).matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "gms"))].map(([, body]) => body);

test.each(PAGES.filter((page) => getCodeBlocks(page, "console").length > 0))(
  "the examples in %s print the documented output",
  async (page) => {
    const testEnv = new TestEnvironment();
    for (const example of getCodeBlocks(page, "console").join("").split(/^\$ /m).slice(1)) {
      const [command, ...expectedLines] = example.split("\n");
      const { stdout } = await testEnv.runShell(`exec 2>&1\n${command}`);
      const literals = expectedLines
        .join("\n")
        .split(/ *\.\.\. */)
        .map((text) => RegExp.escape(text));
      expect(stdout).toMatch(new RegExp(`^${literals.join(".*")}$`, "s"));
    }
  },
);

test.each(PAGES)("the links in %s resolve", (page) => {
  const listAnchors = (file) =>
    [...readPage(file).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const brokenLinks = [...readPage(page).matchAll(/\]\((?!https:)([^)#]*)#?([^)]*)\)/g)].filter(([, path, anchor]) => {
    const file = path ? join(dirname(page), path) : page;
    return !existsSync(join(PROJECT_ROOT, file)) || (anchor && !listAnchors(file).includes(anchor));
  });
  expect(brokenLinks.map(([link]) => link)).toEqual([]);
});

test("the paths in the architecture guide exist, and contain the names that it cites", () => {
  const citations = [...readPage("docs/architecture.md").matchAll(/(?:`([\w.]+)` \()?`((?:cmd|lib|test)\/[^`]+)`/g)];
  const staleCitations = citations.filter(([, name, path]) => {
    if (!existsSync(join(PROJECT_ROOT, path))) return true;
    return name?.split(".").some((identifier) => !new RegExp(`\\b${identifier}\\b`).test(readPage(path)));
  });
  expect(citations.length).toBeGreaterThan(50);
  expect(staleCitations.map(([citation]) => citation)).toEqual([]);
});

test.each(["docs/triggers.md", "docs/sources.md", "docs/rule-tests.md"])(
  "the rules in %s are valid, and their tests pass",
  async (page) => {
    const testEnv = new TestEnvironment();
    const files = getCodeBlocks(page, "json").map((block, index) => testEnv.write(`${index}.json`, block));
    expect((await testEnv.runSuccessfully(["triggers", "validate", ...files, "--strict"])).split("\n")).toEqual(
      files.map(() => expect.stringContaining(": ok, ")),
    );
  },
);

test.skipIf(!Bun.which("systemd-analyze"))("the systemd unit is valid, and its commands work", async () => {
  const testEnv = new TestEnvironment(undefined, BINARY_COMMAND);
  const unit = getCodeBlocks("docs/serving.md", "ini")[0].replaceAll("%h", testEnv.dir);
  mkdirSync(`${testEnv.dir}/.local/bin`, { recursive: true });
  symlinkSync(BINARY_COMMAND[0], `${testEnv.dir}/.local/bin/chatcli`);
  const verified = await testEnv.run(["verify", testEnv.write("chatcli.service", unit)], {
    program: ["systemd-analyze"],
  });
  expect([verified.exitCode, verified.stderr.split("\n").filter((line) => line.includes("chatcli"))]).toEqual([0, []]);
  const startUnitCommand = (key) =>
    testEnv.start([], { program: new RegExp(`^${key}=(.*)`, "m").exec(unit)[1].split(" ") });
  const serve = startUnitCommand("ExecStart");
  await waitUntil(async () => (await startUnitCommand("ExecReload").done).exitCode === 0);
  serve.child.kill("SIGTERM");
  expect((await serve.done).exitCode).toBe(0);
});

test("every --help has examples, and fits 80 columns", async () => {
  const testEnv = new TestEnvironment();
  const commands = listPublicCommands().flatMap(([name, { subcommands = {} }]) => [
    [name],
    ...Object.keys(subcommands).map((subcommand) => [name, subcommand]),
  ]);
  for (const commandPath of [[], ...commands]) {
    const help = await testEnv.runSuccessfully([...commandPath, "--help"]);
    expect(help).toMatch(/^EXAMPLES\n\n {2}.*chatcli/m);
    expect(help.split("\n").filter((line) => line.length > 80)).toEqual([]);
  }
});
