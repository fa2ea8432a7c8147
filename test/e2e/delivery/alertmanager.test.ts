import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { waitForFinishedFirings } from "../../support/channels.ts";
import { allocatePort, createReferenceEntry, startHttpServer } from "../../support/servers.ts";
import { PROJECT_ROOT } from "../../support/test-environment.ts";
import { listStoredMessages, startPostReceiver, startWebhookServe, WEBHOOK_SECRET } from "../../support/triggers.ts";
import { waitUntil } from "../../support/wait-until.ts";

const ALERTMANAGER = Bun.which("prometheus-alertmanager");
const DOCS_SECTION = readFileSync(`${PROJECT_ROOT}/docs/sources.md`, "utf8").split("## Alertmanager")[1];
const extractCodeBlock = (language) => new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "ms").exec(DOCS_SECTION)[1];

const RECORD_INCIDENT_RULE = {
  name: "record",
  server: "alertmanager",
  when: "data.status == 'firing' && data.labels.alertname == 'DiskFull'",
  mode: "confirm",
  action: {
    call: {
      server: "memory",
      tool: "create_entities",
      args: { entities: [{ name: "{{data.labels.pod}}", entityType: "incident", observations: [] }] },
    },
  },
};

/** Starts the real Alertmanager with the documented receiver, and returns a function that sends it alerts. */
async function startAlertmanager(testEnv, hookPort) {
  const receiver = extractCodeBlock("yaml")
    .replace("7437", hookPort)
    .replace("/etc/prometheus/chatcli-secret", testEnv.write("secret", WEBHOOK_SECRET));
  const route = "route: { receiver: chatcli, group_by: [alertname], group_wait: 0s, group_interval: 200ms }";
  const port = allocatePort();
  const args = [
    `--config.file=${testEnv.write("alertmanager.yml", `${route}\n${receiver}`)}`,
    `--storage.path=${testEnv.dir}/alertmanager`,
    `--web.listen-address=127.0.0.1:${port}`,
    "--cluster.listen-address=",
  ];
  const { url } = await startHttpServer({ command: ALERTMANAGER, args }, "/api/v2/alerts", port);
  const headers = { "content-type": "application/json" };
  return async (...alerts) =>
    expect((await fetch(url, { method: "POST", headers, body: JSON.stringify(alerts) })).status).toBe(200);
}

test.skipIf(!ALERTMANAGER)(
  "the documented rules post only the matching alerts from the real Alertmanager",
  async () => {
    const chatEndpoint = startPostReceiver();
    const { sources, rules } = JSON.parse(extractCodeBlock("json"));
    const memory = { ...createReferenceEntry("memory"), env: { MEMORY_FILE_PATH: "${HOME}/graph.jsonl" } };
    const env = { AM_SECRET: WEBHOOK_SECRET, CHAT_URL: chatEndpoint.url };
    const { testEnv, port } = await startWebhookServe(
      { sources, rules: [...rules, RECORD_INCIDENT_RULE] },
      { servers: { memory }, env },
    );
    const sendAlerts = await startAlertmanager(testEnv, port);
    const createAlert = (alertname, severity, pod) => ({ labels: { alertname, severity, pod } });
    const countStoredAlerts = async (pod, status) =>
      (await listStoredMessages(testEnv, " --server alertmanager")).filter(({ content }) => {
        const data = JSON.parse(content);
        return data.labels.pod === pod && data.status === status;
      }).length;

    const resolvedTimes = { startsAt: new Date(Date.now() - 60_000), endsAt: new Date(Date.now() - 1000) };
    await sendAlerts(createAlert("Latency", "warning", "a"));
    await waitUntil(() => countStoredAlerts("a", "firing"));
    await sendAlerts(
      { ...createAlert("Latency", "critical", "b"), ...resolvedTimes },
      createAlert("Latency", "warning", "c"),
    );
    await waitUntil(() => countStoredAlerts("b", "resolved"));
    expect(await testEnv.runJson("triggers history")).toEqual([]);

    const podWithQuotes = 'api-"2"\\';
    await sendAlerts(createAlert("CrashLoop", "critical", "api-1"));
    await waitUntil(() => countStoredAlerts("api-1", "firing"));
    await sendAlerts(createAlert("CrashLoop", "critical", podWithQuotes));
    await waitUntil(() => countStoredAlerts(podWithQuotes, "firing"));
    expect((await waitForFinishedFirings(testEnv, 2)).map(({ heldBack }) => heldBack)).toEqual([1, 0]);
    expect(chatEndpoint.getJsonBodies()).toEqual([
      { text: "CrashLoop is firing on api-1" },
      { text: `CrashLoop is firing on ${podWithQuotes}` },
    ]);

    await sendAlerts(createAlert("DiskFull", "warning", "db-0"));
    const { text } = await waitUntil(() => chatEndpoint.getJsonBodies()[2]);
    expect(text).toContain('call memory create_entities {"entities":[{"name":"db-0"');
    expect(await testEnv.runSuccessfully("call memory read_graph")).not.toContain("db-0");
    await testEnv.runSuccessfully(/chatcli (channels confirm \d+ yes)/.exec(text)[1]);
    await waitForFinishedFirings(testEnv, 4);
    expect([await testEnv.runSuccessfully("call memory read_graph"), chatEndpoint.posts.length]).toEqual([
      expect.stringContaining("db-0"),
      3,
    ]);
  },
);

test.skipIf(!ALERTMANAGER)(
  "a second outage is posted again, and a burst of 1,500 alerts is delivered",
  async () => {
    const chatEndpoint = startPostReceiver();
    const env = { AM_SECRET: WEBHOOK_SECRET, CHAT_URL: chatEndpoint.url };
    const { testEnv, port } = await startWebhookServe(JSON.parse(extractCodeBlock("json")), { env });
    const sendAlerts = await startAlertmanager(testEnv, port);
    const labels = { alertname: "DatabaseDown", severity: "critical", pod: "db-0" };
    const startsAt = new Date(Date.now() - 60_000);
    await sendAlerts({ labels, startsAt });
    await waitUntil(() => chatEndpoint.posts.length === 1);
    await sendAlerts({ labels, startsAt, endsAt: new Date(Date.now() - 1000) });
    await waitUntil(async () =>
      (await listStoredMessages(testEnv)).some(({ content }) => content.includes('"resolved"')),
    );
    await sendAlerts({ labels, startsAt: new Date() });
    await waitUntil(() => chatEndpoint.posts.length === 2);

    const pods = Array.from({ length: 1500 }, (_, index) => `pod-${index}`);
    await sendAlerts(...pods.map((pod) => ({ labels: { alertname: "Storm", severity: "page", pod } })));
    await waitUntil(() => chatEndpoint.posts.length >= 1502, 50_000);
    expect(
      chatEndpoint
        .getJsonBodies()
        .map(({ text }) => text)
        .sort(),
    ).toEqual([
      ...Array(2).fill("DatabaseDown is firing on db-0"),
      ...pods.map((pod) => `Storm is firing on ${pod}`).sort(),
    ]);
    expect((await testEnv.run("status --check")).exitCode).toBe(0);
  },
  90_000,
);
