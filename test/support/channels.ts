import { waitUntil } from "./wait-until.ts";

/** Makes the stub server named `server` send a channel message, and waits until it is stored. */
export async function emitMessage(testEnv, channel, content, server = "s") {
  const { lastSeq } = await testEnv.runJson("status");
  await testEnv.runSuccessfully(["call", server, "emit", `channel=${channel}`, "content@=-"], { stdin: content });
  await waitUntil(async () => (await testEnv.runJson("status")).lastSeq > lastSeq);
}

export const listFirings = (testEnv) => testEnv.runJson("triggers history");

/** Waits until the history has at least `minCount` firings and none is queued or running, and returns it. */
export const waitForFinishedFirings = (testEnv, minCount = 1) =>
  waitUntil(async () => {
    const firings = await listFirings(testEnv);
    return (
      firings.length >= minCount && firings.every(({ state }) => state !== "queued" && state !== "running") && firings
    );
  });

/** Formats one line of channels.jsonl. */
export const formatLogLine = (seq, content = `m${seq}`, timestamp = new Date().toISOString()) =>
  `${JSON.stringify({ serverName: "s", channel: "ci", content, timestamp, seq })}\n`;
