import { expect, test } from "bun:test";
import { mkdirSync } from "node:fs";
import { allocatePort, BUN_PATH, getFixturePath } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

test("config add makes a relative script work from any directory, and does not change other arguments", async () => {
  const testEnv = new TestEnvironment();
  testEnv.write("src/server.ts", `import ${JSON.stringify(getFixturePath("stub-stdio.ts"))};`);
  testEnv.write("data.txt", "");
  await testEnv.runSuccessfully(["config", "add", "s", "--", BUN_PATH, "src/server.ts", "{}", ".", "data.txt"]);
  expect(await testEnv.runSuccessfully("call s argv", { cwd: testEnv.dir })).toBe('[".","data.txt"]');

  await testEnv.runSuccessfully("config add boxed -- docker run image bun src/server.ts");
  await testEnv.runSuccessfully("config add placed --cwd /opt -- bun src/server.ts");
  const { boxed, placed } = JSON.parse(testEnv.read(`${testEnv.home}/mcp_servers.json`)).mcpServers;
  expect([boxed.args.at(-1), placed.args]).toEqual(["src/server.ts", ["src/server.ts"]]);
});

test("in a project, the script's path is relative to the project directory", async () => {
  const testEnv = new TestEnvironment();
  mkdirSync(`${testEnv.cwd}/.git`);
  testEnv.write("src/server.ts", `import ${JSON.stringify(getFixturePath("stub-stdio.ts"))};`);
  const { source } = JSON.parse(
    await testEnv.runSuccessfully(["config", "add", "s", "--project", "--json", "--", BUN_PATH, "server.ts"], {
      cwd: `${testEnv.cwd}/src`,
    }),
  );
  expect(JSON.parse(testEnv.read(source)).mcpServers.s.args).toEqual(["./src/server.ts"]);
  expect(await testEnv.runSuccessfully("call s echo message=hi")).toBe("hi");
});

test("config show prints an entry as written, and no secret", async () => {
  const createEntry = (secret) => ({
    command: "npx",
    args: ["-y", "db-server", "--api-key", secret, `--token=${secret}`, `postgres://me:${secret}@db/x`, "--port", "80"],
    env: { KEY: secret, OTHER: "${OTHER}" },
    headers: { Authorization: "Bearer ${TOKEN}", name: secret },
    auth: { type: "basic", username: "me", password: secret },
    oauth: { clientId: "app", clientSecret: secret },
    serverUrl: `https://example.com/mcp?key=${secret}`,
    vendorKey: secret,
    disabledTools: ["drop_*"],
    timeout: 5,
  });
  const testEnv = new TestEnvironment({
    s: createEntry("hunter2"),
    z: { url: "https://example.com/s/Zm9vYmFyMTIzNDU2Nzg5MDEyMzQ1/mcp" },
  });
  expect(await testEnv.runJson("config show s")).toEqual(createEntry("***"));
  expect(JSON.parse(await testEnv.runSuccessfully("config show z"))).toEqual({ url: "https://example.com/s/***/mcp" });
  expect((await testEnv.run("config show nope")).exitCode).toBe(2);
});

test("config show redacts the secrets in real command lines, and keeps the rest", async () => {
  const createArgs = (secret, key) => [
    ...["-p", secret, "-p", "8080:80", "-k", secret, `--env=API_KEY=${secret}`, `Password=${secret}`],
    ...[`me:${secret}@tcp(db:3306)/app`, `mysql://me:${secret}@db/app`, key, `https://${key}@example.com/repo`],
    ...["@scope/server-postgres-v2@1.2.3", "ghcr.io/acme/mcp-server:v1.20", "src/index.js"],
    ...["http://localhost:3000/mcp", "/home/me/Documents/projects2024", "${SOME_LONG_V4R1ABLE}"],
  ];
  const testEnv = new TestEnvironment({ s: { command: "run", args: createArgs("sword/fi#sh", "sk-9f3a7c21be") } });
  expect((await testEnv.runJson("config show s")).args).toEqual(createArgs("***", "***"));
});

test("config show redacts every argument that is not known to be harmless", async () => {
  const createArgs = (word, number) => [
    ...["run", "-it", "-e", "GH_TOKEN", "mcp/github", word, "--license", word, `--code=${word}`, "--pin", number],
    ...[`Server=${word}`, `https://${word}@example.com/in/${number}/mcp#${word}`, "--transport", "stdio", "."],
  ];
  const otherArgs = [
    "-pswordfish",
    "login swordfish --token=x",
    '{"a":"swordfish"}',
    "c3dvcmQ=",
    "/c3dv+cmQ=",
    "me:swordfish@server/app",
  ];
  const testEnv = new TestEnvironment({
    s: { command: "docker", args: [...createArgs("swordfish", "4711"), ...otherArgs] },
    inline: { command: "/opt/run swordfish" },
  });
  expect((await testEnv.runJson("config show s")).args).toEqual([
    ...createArgs("***", "***"),
    ...otherArgs.map(() => "***"),
  ]);
  for (const command of ["config show inline", "config list --json", "call inline t", "status inline"]) {
    const { stdout, stderr } = await testEnv.run(command);
    expect(stdout + stderr).toContain("/opt/run ***");
    expect(stdout + stderr).not.toContain("swordfish");
  }
});

test("a key in a URL's path is redacted wherever the URL is shown", async () => {
  const origin = `http://127.0.0.1:${await allocatePort()}`;
  const testEnv = new TestEnvironment({ s: { url: `${origin}/550e8400-e29b-41d4-a716-446655440000/mcp` } });
  for (const command of ["config show s", "config list --json", "call s t", "status s"]) {
    const { stdout, stderr } = await testEnv.run(command);
    expect(stdout + stderr).toContain(`${origin}/***/mcp`);
    expect(stdout + stderr).not.toContain("550e8400");
  }
});
