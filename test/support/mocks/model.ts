import { registerCleanup } from "../cleanup.ts";

/**
 * Starts an OpenAI-compatible endpoint on loopback that streams chat.completion.chunk objects: a role first,
 * then text or tool calls in fragments, a finish reason, usage with no choices, and [DONE].
 * `script(request)` returns the next turn: {text}, {calls: [[name, args]]}, {finish}, {streamError}, or a Response.
 */
export function startScriptedModel(script) {
  const requests = [];
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    async fetch(incoming) {
      const request = {
        ...(await incoming.json()),
        path: new URL(incoming.url).pathname,
        authorization: incoming.headers.get("authorization"),
      };
      requests.push(request);
      const turn = await script(request);
      if (turn instanceof Response) return turn;
      const splitInHalf = (text) => [text.slice(0, text.length >> 1), text.slice(text.length >> 1)];
      const calls = (turn.calls ?? []).flatMap(([name, args = {}], index) => [
        {
          tool_calls: [
            { index, id: `call_${requests.length}_${index}`, type: "function", function: { name, arguments: "" } },
          ],
        },
        ...splitInHalf(typeof args === "string" ? args : JSON.stringify(args)).map((fragment) => ({
          tool_calls: [{ index, function: { arguments: fragment } }],
        })),
      ]);
      const deltas = [
        { role: "assistant", content: null },
        ...(turn.text ? splitInHalf(turn.text).map((content) => ({ content })) : []),
        ...calls,
      ];
      const createChunk = (choices, rest) => ({
        id: "chatcmpl-1",
        object: "chat.completion.chunk",
        created: 1,
        model: request.model,
        choices,
        ...rest,
      });
      const finalChunks = turn.streamError
        ? [{ error: turn.streamError }]
        : [
            createChunk([{ index: 0, delta: {}, finish_reason: turn.finish ?? (turn.calls ? "tool_calls" : "stop") }]),
            createChunk([], { usage: { total_tokens: 1 } }),
          ];
      const events = [
        ...deltas.map((delta) => createChunk([{ index: 0, delta, finish_reason: null }])),
        ...finalChunks,
      ];
      const body = [...events.map((event) => JSON.stringify(event)), "[DONE]"]
        .map((data) => `data: ${data}\n\n`)
        .join("");
      return new Response(body, { headers: { "content-type": "text/event-stream" } });
    },
  });
  registerCleanup(() => server.stop(true));
  return { requests, settings: `[agent]\nmodel = "scripted"\nbase_url = "http://127.0.0.1:${server.port}/v1"\n` };
}

/** Starts a model that makes `calls`, each `[name, args]`, and then responds with the text of their results. */
export function startToolCallingModel(...calls) {
  return startScriptedModel(({ messages }) => {
    const results = messages.filter(({ role }) => role === "tool");
    return results.length > 0 ? { text: results.map(({ content }) => content).join("\n") } : { calls };
  });
}
