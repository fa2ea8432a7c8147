import { expect, test } from "bun:test";
import { emitMessage, waitForFinishedFirings } from "../../support/channels.ts";
import { startStubHttpServer } from "../../support/mocks/stub-http.ts";
import { createScriptedEntry } from "../../support/scripted.ts";
import { createFixtureEntry, createStubEntry } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";
import { listStoredMessages, startWebhookServe, writeTriggersFile } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const VARIABLES = { NAMESPACE: "production", ROOT: "/srv/uploads", PROJECT_ID: "48151623", DB_PASSWORD: "90210417" };
const ENV_TEMPLATES = Object.fromEntries(Object.keys(VARIABLES).map((name) => [name, `\${${name}}`]));

test("only credentials are redacted in a pushed message, and every known value in an action's output", async () => {
  const entry = createFixtureEntry("stub-stdio", "{}", "postgresql://app:Xk29fjq0zP@db/app");
  const testEnv = new TestEnvironment({ s: { ...entry, env: ENV_TEMPLATES } });
  Object.assign(testEnv.env, VARIABLES);
  const call = { server: "s", tool: "echo", args: { message: "{{content}}" } };
  testEnv.writeRules([{ name: "page", contentRegex: "down in production", mode: "auto", action: { call } }]);
  await testEnv.startServe();
  await emitMessage(testEnv, "alerts", "down in production /srv/uploads/b.txt 48151623 90210417 Xk29fjq0zP");
  const [{ content }] = await listStoredMessages(testEnv);
  expect(content).toBe("down in production /srv/uploads/b.txt 48151623 *** ***");
  expect(await waitForFinishedFirings(testEnv)).toMatchObject([{ output: "down in *** ***/b.txt *** *** ***" }]);
});

test("a poll's JSON keeps its ids, and stays valid without a numeric password", async () => {
  const respond = ({ id, method }, { text }) => {
    const { PROJECT_ID, DB_PASSWORD } = process.env;
    return method === "tools/call" && text(`[{"id":${id},"project":${PROJECT_ID},"password":${DB_PASSWORD}}]`);
  };
  const testEnv = new TestEnvironment({ s: createScriptedEntry(respond, { env: ENV_TEMPLATES }) });
  Object.assign(testEnv.env, VARIABLES);
  const poll = { server: "s", tool: "t", every: "100ms" };
  writeTriggersFile(testEnv, { sources: [{ name: "issues", poll, each: ".", key: "id" }] });
  await testEnv.startServe();
  const { content } = await waitUntil(async () => (await listStoredMessages(testEnv))[0]);
  expect(JSON.parse(content)).toMatchObject({ project: 48151623, password: "***" });
});

test("a webhook's JSON stays valid without a numeric secret", async () => {
  const { testEnv, post } = await startWebhookServe({}, { env: { HOOK_SECRET: "90210417" } });
  await post('{"secret": 90210417, "id": 1902104170}', { authorization: "Bearer 90210417" });
  expect(await listStoredMessages(testEnv)).toMatchObject([{ content: '{"secret": "***", "id": 1902104170}' }]);
});

test("a remote server's messages keep a tenant, with tokens and cookies redacted", async () => {
  const { url } = await startStubHttpServer({
    intercept: (_, response) => void response.setHeader("set-cookie", "sid=cookie-from-server"),
  });
  const headers = { "X-Tenant": "acme-corp", Cookie: "login=cookie-from-entry" };
  const testEnv = new TestEnvironment({ s: { url, headers, auth: { type: "bearer", token: "plain-token" } } });
  await testEnv.startServe();
  await emitMessage(testEnv, "alerts", "acme-corp plain-token cookie-from-entry cookie-from-server");
  expect(await listStoredMessages(testEnv)).toMatchObject([{ content: "acme-corp *** *** ***" }]);
});

test("a command's output is redacted in a message only if it is a credential", async () => {
  const env = { ROOT: "${cmd:echo /srv/uploads}", LOGIN: "${cmd:cat ${HOME}/token}" };
  const testEnv = new TestEnvironment({ s: { ...createStubEntry(), env } });
  testEnv.write("../token", "swordfish");
  await testEnv.startServe();
  await emitMessage(testEnv, "alerts", "/srv/uploads swordfish");
  expect(await listStoredMessages(testEnv)).toMatchObject([{ content: "/srv/uploads ***" }]);
});

test("only the credentials in args are redacted in an error", async () => {
  const args = ["-c", 'echo "cannot connect: $*" >&2', "sh", "postgresql://app:Xk29fjq0zP@db/app", "--token", "abcdef"];
  const { stderr } = await new TestEnvironment({ s: { command: "sh", args } }).run("call s query --direct");
  expect(stderr).toContain("cannot connect: postgresql://app:***@db/app --token ***");
});

test("a short password is redacted in an error", async () => {
  const args = ["-c", 'echo "$PW rejected; cannot connect: $*" >&2', "sh", "postgresql://app:app@db/app"];
  const testEnv = new TestEnvironment({ s: { command: "sh", args, env: { PW: "k7x2" } } });
  const { stderr } = await testEnv.run("call s query --direct");
  expect(stderr).toContain("*** rejected; cannot connect: postgresql://app:***@db/app");
});
