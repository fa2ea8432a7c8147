import { expect, test } from "bun:test";
import { startScriptedModel } from "../../support/mocks/model.ts";
import { createStubEntry } from "../../support/servers.ts";
import { TestEnvironment } from "../../support/test-environment.ts";

const CALL = { id: "c1", type: "function", function: { name: "mcp__s__count", arguments: "{}" } };
const SIGNED = { extra_content: { google: { thought_signature: "SIG" } } };
const createThinkingPart = (text) => ({ type: "thinking", thinking: [{ type: "text", text }] });
const createReasoningDetail = (fields) => ({ type: "reasoning.text", index: 0, format: "f", ...fields });

function createStreamResponse(deltas) {
  const choices = [...deltas.map((delta) => ({ delta })), { delta: {}, finish_reason: "stop" }];
  const body = choices.map((choice) => `data: ${JSON.stringify({ choices: [choice] })}\n\n`).join("");
  return new Response(body, { headers: { "content-type": "text/event-stream" } });
}

async function runAsk(deltas) {
  const model = startScriptedModel(({ messages }) =>
    messages.length > 2 ? { text: "done" } : createStreamResponse(deltas),
  );
  const testEnv = new TestEnvironment({ s: { ...createStubEntry(), trust: true } });
  testEnv.writeSettings(model.settings);
  return { stdout: await testEnv.runSuccessfully("ask go"), requests: model.requests };
}

test.each([
  [
    "a signature on a call",
    [{ tool_calls: [{ ...CALL, ...SIGNED }] }],
    { tool_calls: [{ ...CALL, ...SIGNED }] },
    "done",
  ],
  [
    "reasoning in fragments",
    [
      { role: "assistant", reasoning_content: "h" },
      { role: "assistant", reasoning_content: "m" },
      { reasoning_content: null, tool_calls: [CALL] },
    ],
    { reasoning_content: "hm" },
    "done",
  ],
  [
    "reasoning details, signed at the end",
    [
      ...[{ text: "h" }, { text: "m" }, { text: "", signature: "SIG" }].map((part) => ({
        reasoning_details: [createReasoningDetail(part)],
      })),
      { tool_calls: [CALL] },
    ],
    { reasoning_details: [createReasoningDetail({ text: "hm", signature: "SIG" })] },
    "done",
  ],
  [
    "content in parts",
    [
      { content: "" },
      { content: [createThinkingPart("h")] },
      { content: [createThinkingPart("m"), { type: "text", text: "a" }] },
      { content: "b", tool_calls: [CALL] },
    ],
    { content: [createThinkingPart("hm"), { type: "text", text: "ab" }] },
    "ab\ndone",
  ],
])("the model receives its complete message again: %s", async (_, deltas, fields, expectedOutput) => {
  const { stdout, requests } = await runAsk(deltas);
  expect(requests[1].messages.slice(2)).toEqual([
    { role: "assistant", content: null, tool_calls: [CALL], ...fields },
    { role: "tool", tool_call_id: "c1", content: "1" },
  ]);
  expect(stdout).toBe(expectedOutput);
});

test("every tool's schema has properties", async () => {
  const { requests } = await runAsk([{ content: "hi" }]);
  const { parameters } = requests[0].tools.find((tool) => tool.function.name === CALL.function.name).function;
  expect(parameters).toEqual({ type: "object", properties: {} });
});
