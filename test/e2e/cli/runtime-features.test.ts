// The binary omits runtime features (scripts/build/trim.ts), and Deno has its own. These tests use the rarer ones.
import { expect, test } from "bun:test";
import { brotliCompressSync, gzipSync } from "node:zlib";
import { startScriptedModel } from "../../support/mocks/model.ts";
import { createFixtureEntry } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const FAMILY_EMOJI = "👨‍👩‍👧‍👦";

test("terminal output is truncated and wrapped between grapheme clusters", async () => {
  const testEnv = new TestEnvironment();
  const tools = [{ name: "t", description: `${FAMILY_EMOJI} `.repeat(60), inputSchema: { type: "object" } }];
  testEnv.writeServers({ s: createFixtureEntry("static-tools", testEnv.write("tools.json", tools)) });
  const list = await testEnv.startTerminal("tools s").done;
  expect(list.screen).toMatch(new RegExp(`(${FAMILY_EMOJI} ?){20,27}…`));
  const help = await testEnv.startTerminal("call s t --help").done;
  // 26 clusters of width 2, their separators and the indentation fill 79 of 80 columns.
  const descriptionLines = help.screen.split("\n").filter((line) => line.includes(FAMILY_EMOJI));
  expect(descriptionLines.map((line) => line.split(FAMILY_EMOJI).length - 1)).toEqual([26, 26, 8]);
});

test.each([
  ["gzip", gzipSync],
  ["br", brotliCompressSync],
])("a model's response with Content-Encoding %s is decompressed", async (encoding, compress) => {
  const chunk = { choices: [{ index: 0, delta: { content: "decompressed" }, finish_reason: "stop" }] };
  const body = compress(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
  const headers = { "content-type": "text/event-stream", "content-encoding": encoding };
  const testEnv = new TestEnvironment({});
  testEnv.writeSettings(startScriptedModel(() => new Response(body, { headers })).settings);
  expect(await testEnv.runSuccessfully("ask hello")).toBe("decompressed");
});

test("a condition can convert a timestamp to a named time zone", async () => {
  const testEnv = new TestEnvironment();
  const rules = [{ name: "evening", when: "timestamp(data.time).getHours('Asia/Tokyo') == 21" }];
  const tests = [{ data: { time: "2026-08-18T12:00:00Z" }, fires: ["evening"] }];
  const path = testEnv.write("triggers.json", { rules, tests });
  expect(await testEnv.runSuccessfully(["triggers", "validate", path])).toContain("1 test");
});
