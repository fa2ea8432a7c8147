import { expect, test } from "bun:test";
import { once } from "node:events";
import { connect } from "node:net";
import { startWebhookServe, WEBHOOK_SECRET, WEBHOOK_SOURCE } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const INVALID_JSON = ["{", { "content-type": "application/json" }];
const runStatusCheck = async (testEnv) => (await testEnv.run("status --check")).exitCode;

test("refusals with a wrong secret are counted, logged at a limited rate, and only warn", async () => {
  const { testEnv, port, url, post } = await startWebhookServe({});
  // Neither a GET nor a sender that disconnects is a refused delivery.
  await fetch(`${url}/hook`, { headers: { authorization: `Bearer ${WEBHOOK_SECRET}` } });
  const socket = connect(port, "127.0.0.1").resume();
  socket.end(
    `POST /hooks/hook HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ${WEBHOOK_SECRET}\r\nContent-Length: 9\r\n\r\nx`,
  );
  await once(socket, "close");
  for (let count = 0; count < 20; count++) await post("x", { authorization: "Bearer previous-secret" });
  expect(await testEnv.runJson("status")).toMatchObject({
    problems: [],
    warnings: ['source "hook" refused 20 deliveries, the last with 401: the token is wrong'],
  });
  expect(await runStatusCheck(testEnv)).toBe(0);
  const logLines = await waitUntil(() => testEnv.read(`${testEnv.home}/chatcli.log`).match(/WARN hook: .*/g));
  expect(logLines).toEqual(["WARN hook: refused a delivery with 401 (1 so far): the token is wrong"]);
});

test("a refusal with the right secret fails status --check across restarts, until that source stores a delivery", async () => {
  const { testEnv, post, serve } = await startWebhookServe({
    sources: [WEBHOOK_SOURCE, { ...WEBHOOK_SOURCE, name: "other" }],
  });
  expect((await post(...INVALID_JSON)).status).toBe(400);
  await post("x", { authorization: "Bearer wrong" });
  await post("stored", {}, "other");
  expect((await testEnv.runJson("status")).problems).toEqual([
    expect.stringContaining('source "hook" refused a delivery that had the right secret: the body is not valid JSON'),
  ]);
  expect(await runStatusCheck(testEnv)).toBe(1);
  expect((await testEnv.runJson("status")).warnings.join()).toContain('source "hook" refused 2 deliveries');
  const restartServe = () => testEnv.runSuccessfully("serve --stop").then(serve);
  await restartServe();
  expect(await runStatusCheck(testEnv)).toBe(1);
  await post("stored");
  expect(await runStatusCheck(testEnv)).toBe(0);
  await restartServe();
  expect(await runStatusCheck(testEnv)).toBe(0);
});
