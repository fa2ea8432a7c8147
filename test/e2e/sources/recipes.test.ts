import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { allocatePort } from "../../support/servers.ts";
import { PROJECT_ROOT, TestEnvironment } from "../../support/test-environment.ts";
import { startPostReceiver, writeTriggersFile } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const SECTIONS = readFileSync(`${PROJECT_ROOT}/docs/recipes.md`, "utf8").split(/^## /m);

function getCodeBlock(title, language) {
  const section = SECTIONS.find((text) => text.startsWith(`${title}\n`));
  return new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "ms").exec(section)[1];
}

/** Validates the rules of a recipe, serves them, and runs its script `runCount` times. Returns the posted texts. */
async function runRecipe(title, runCount = 1) {
  const testEnv = new TestEnvironment();
  const receiver = startPostReceiver();
  const port = String(allocatePort());
  Object.assign(testEnv.env, { CHAT_URL: receiver.url, STRIPE_HOOK_SECRET: "whsec_made_up" });
  const rulesText = getCodeBlock(title, "json");
  writeTriggersFile(testEnv, rulesText);
  await testEnv.runSuccessfully("triggers validate --strict");
  writeTriggersFile(testEnv, rulesText.replace('"absentFor": "25h"', '"absentFor": "300ms"'));
  await testEnv.startServe(["--listen", port]);
  const script = `set -e\n${getCodeBlock(title, "sh").replace("7437", port).repeat(runCount)}`;
  expect(await testEnv.runShell(script)).toMatchObject({ exitCode: 0 });
  await waitUntil(async () => {
    const states = (await testEnv.runJson("triggers history")).map(({ state }) => state);
    return states.includes("done") && !states.includes("queued") && !states.includes("running");
  });
  expect((await testEnv.run("status --check")).exitCode).toBe(0);
  return receiver.posts.map(({ text }) => JSON.parse(text).text);
}

test("the heartbeat recipe reports a host that stops sending", async () => {
  expect(await runRecipe("Heartbeat")).toEqual(["No backup from db1"]);
});

test("the threshold recipe posts once for five failures", async () => {
  expect(await runRecipe("Threshold", 5)).toEqual(["e2e keeps failing"]);
});

test("the maintenance window recipe posts only the alert after the pause", async () => {
  expect(await runRecipe("Maintenance window")).toEqual(["db2 is down"]);
});

test.skipIf(!Bun.which("openssl") || !Bun.which("curl"))("the Stripe recipe posts a retried event once", async () => {
  expect(await runRecipe("Stripe", 2)).toEqual(["Invoice in_1 is unpaid"]);
});
