// A scripted model that speaks the four agents' APIs: Anthropic's, Gemini's, and OpenAI's Responses and Chat.

// biome-ignore lint/suspicious/noExplicitAny: each API has its own request, and only a few fields are read
type Body = any;

/** The tool names and the tool results in a request, in any of the APIs. */
export interface ModelRequest {
  tools: string[];
  results: string[];
}
export type ModelTurn = { text: string } | { tool: string };

interface Dialect {
  parseRequest(body: Body): ModelRequest;
  createEvents(turn: ModelTurn, id: string, body: Body): object[];
}

function stringifyEach(values: unknown[]): string[] {
  return values.map((value) => JSON.stringify(value));
}

const ANTHROPIC_DIALECT: Dialect = {
  parseRequest: ({ tools = [], messages }) => ({
    tools: tools.map(({ name }: Body) => name),
    results: stringifyEach(
      messages.flatMap(({ content }: Body) => content).filter(({ type }: Body) => type === "tool_result"),
    ),
  }),
  createEvents(turn, id, { model }) {
    const usage = { input_tokens: 1, output_tokens: 1 };
    const isCall = "tool" in turn;
    const block = isCall
      ? { type: "tool_use", id: `toolu_${id}`, name: turn.tool, input: {} }
      : { type: "text", text: "" };
    const delta = isCall ? { type: "input_json_delta", partial_json: "{}" } : { type: "text_delta", text: turn.text };
    return [
      { type: "message_start", message: { id, type: "message", role: "assistant", model, content: [], usage } },
      { type: "content_block_start", index: 0, content_block: block },
      { type: "content_block_delta", index: 0, delta },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: isCall ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ];
  },
};

function getToolOutputs({ input }: Body): string[] {
  return stringifyEach(input.filter(({ type }: Body) => type?.endsWith("_call_output")));
}

/** Codex's own model has one tool, which runs JavaScript. So its first call lists the others. */
const RESPONSES_DIALECT: Dialect = {
  parseRequest(body) {
    const [list, ...results] = getToolOutputs(body);
    return { tools: /TOOLS ([\w,]+)/.exec(list ?? "")?.[1]?.split(",") ?? [], results };
  },
  createEvents(turn, id, body) {
    const listing = getToolOutputs(body).length === 0 && 'text("TOOLS " + ALL_TOOLS.map(({ name }) => name))';
    const input = "tool" in turn ? `text(await tools.${turn.tool}({}))` : listing;
    const item =
      "text" in turn && !input
        ? { type: "message", id, role: "assistant", content: [{ type: "output_text", text: turn.text }] }
        : { type: "custom_tool_call", call_id: id, namespace: "functions", name: "exec", input };
    return [
      { type: "response.created", response: { id } },
      { type: "response.output_item.done", item },
      { type: "response.completed", response: { id, usage: { input_tokens: 1, output_tokens: 1, total_tokens: 2 } } },
    ];
  },
};

const CHAT_DIALECT: Dialect = {
  parseRequest: ({ tools = [], messages }) => ({
    tools: tools.map((tool: Body) => tool.function.name),
    results: stringifyEach(messages.filter(({ role }: Body) => role === "tool")),
  }),
  createEvents(turn, id) {
    const delta =
      "tool" in turn
        ? { tool_calls: [{ index: 0, id, type: "function", function: { name: turn.tool, arguments: "{}" } }] }
        : { content: turn.text };
    return [
      { id, choices: [{ index: 0, delta: { role: "assistant", ...delta } }] },
      { id, choices: [{ index: 0, delta: {}, finish_reason: "tool" in turn ? "tool_calls" : "stop" }] },
    ];
  },
};

const GEMINI_DIALECT: Dialect = {
  parseRequest: ({ tools = [], contents }) => ({
    tools: tools.flatMap((tool: Body) => tool.functionDeclarations ?? []).map(({ name }: Body) => name),
    results: stringifyEach(contents.flatMap(({ parts }: Body) => parts).filter((part: Body) => part.functionResponse)),
  }),
  createEvents(turn) {
    const part = "tool" in turn ? { functionCall: { name: turn.tool, args: {} } } : turn;
    return [{ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }] }];
  },
};

const DIALECTS: [RegExp, Dialect][] = [
  [/\/messages$/, ANTHROPIC_DIALECT],
  [/\/responses$/, RESPONSES_DIALECT],
  [/\/chat\/completions$/, CHAT_DIALECT],
  [/:streamGenerateContent$/, GEMINI_DIALECT],
];

/** Listens on loopback. `script` is given each request that offers tools, and `onRequest` the JSON of every request. */
export function startScriptedModel(
  script: (modelRequest: ModelRequest) => ModelTurn,
  onRequest: (json: string) => void,
): Bun.Server<undefined> {
  return Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    async fetch(request) {
      const [, dialect] = DIALECTS.find(([path]) => path.test(new URL(request.url).pathname)) ?? [];
      if (!dialect || request.method !== "POST") return Response.json({}, { status: 404 });
      const body = await request.json();
      onRequest(JSON.stringify(body));
      const modelRequest = dialect.parseRequest(body);
      const turn = modelRequest.tools.length > 0 ? script(modelRequest) : { text: "Nothing to do." };
      const lines = dialect
        .createEvents(turn, `c${crypto.randomUUID().slice(0, 8)}`, body)
        .map((event: Body) => `${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
      return new Response(lines.join(""), { headers: { "content-type": "text/event-stream" } });
    },
  });
}
