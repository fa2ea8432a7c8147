// The stdio server behind the gateway in the suite's server scenarios. It has the tools, prompts and resources that
// they name. With the argument "modern" it speaks revision 2026-07-28, and has the ones that need input.

// biome-ignore lint/suspicious/noExplicitAny: each method reads a few fields of its own params
type Params = any;
type Handlers = Record<string, (params: Params) => object | Promise<object>>;

const IMAGE = { type: "image", mimeType: "image/png", data: "iVBORw0KGgo=" };
const isModern = process.argv[2] === "modern";

function sendMessage(message: object): void {
  console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
}

function createText(text: string): object {
  return { type: "text", text };
}

function createResource(uri: string): object {
  return { type: "resource", resource: { uri, mimeType: "text/plain", text: "An embedded resource." } };
}

function createPrompt(...blocks: object[]): object {
  return { messages: blocks.map((content) => ({ role: "user", content })) };
}

/** Requests each of `forms` in turn under its key, and then returns `result`. `requestState` is the form's index. */
function requireInput(forms: Record<string, object>, result: object): Handlers[string] {
  const keys = Object.keys(forms);
  return ({ requestState = "0", inputResponses }) => {
    let index = Number(requestState);
    if (inputResponses?.[keys[index] ?? ""]) index++;
    const key = keys[index];
    if (key === undefined) return result;
    const params = { mode: "form", message: key, requestedSchema: { type: "object", properties: forms[key] } };
    const inputRequests = { [key]: { method: "elicitation/create", params } };
    return { resultType: "input_required", inputRequests, requestState: String(index) };
  };
}

/** Adds an item to one of the lists, and announces the change. */
function addListItem(kind: "tools" | "prompts"): object {
  const handlers = kind === "tools" ? tools : prompts;
  handlers[`added_${Object.keys(handlers).length}`] = () => ({});
  sendMessage({ method: `notifications/${kind}/list_changed` });
  return DONE;
}

const DONE = { content: [createText("state-ok")] };
const STRING = { type: "string" };
const TITLED_CHOICES = ["a", "b"].map((value) => ({ const: value, title: value.toUpperCase() }));
const CHOICE = { type: "string", enum: ["a", "b"] };
const ENUM_FIELDS = {
  untitledSingle: CHOICE,
  titledSingle: { type: "string", oneOf: TITLED_CHOICES },
  legacyEnum: { ...CHOICE, enumNames: ["A", "B"] },
  untitledMulti: { type: "array", items: CHOICE },
  titledMulti: { type: "array", items: { anyOf: TITLED_CHOICES } },
};
const DEFAULT_FIELDS = {
  name: { type: "string", default: "John Doe" },
  age: { type: "integer", default: 30 },
  score: { type: "number", default: 95.5 },
  status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
  verified: { type: "boolean", default: true },
};

const MODERN_TOOLS: Handlers = {
  test_elicitation: requireInput({ user: { username: STRING, email: STRING } }, DONE),
  test_elicitation_sep1034_defaults: requireInput({ user: DEFAULT_FIELDS }, DONE),
  test_elicitation_sep1330_enums: requireInput({ choices: ENUM_FIELDS }, DONE),
  test_streaming_elicitation: requireInput({ user_name: { name: STRING } }, DONE),
  test_input_required_result_elicitation: requireInput({ user_name: { name: STRING } }, DONE),
  test_input_required_result_request_state: requireInput({ confirm: { ok: { type: "boolean" } } }, DONE),
  test_input_required_result_tampered_state: requireInput({ confirm: { ok: { type: "boolean" } } }, DONE),
  test_input_required_result_multi_round: requireInput({ step1: { name: STRING }, step2: { color: STRING } }, DONE),
  test_missing_capability: () =>
    Promise.reject({ code: -32021, message: "Needs sampling", data: { requiredCapabilities: { sampling: {} } } }),
};

const LEGACY_TOOLS: Handlers = {
  test_simple_text: () => DONE,
  test_logging_tool: () => DONE,
  test_image_content: () => ({ content: [IMAGE] }),
  test_audio_content: () => ({ content: [{ type: "audio", mimeType: "audio/wav", data: "UklGRg==" }] }),
  test_embedded_resource: () => ({ content: [createResource("test://embedded-resource")] }),
  test_multiple_content_types: () => ({ content: [createText("Mixed"), IMAGE, createResource("test://mixed")] }),
  test_error_handling: () => ({ isError: true, content: [createText("This tool always fails.")] }),
  test_trigger_tool_change: () => addListItem("tools"),
  test_trigger_prompt_change: () => addListItem("prompts"),
  test_tool_with_progress: async ({ _meta: { progressToken } }) => {
    for (const progress of [0, 50, 100]) {
      sendMessage({ method: "notifications/progress", params: { progressToken, progress, total: 100 } });
      await Bun.sleep(50);
    }
    return DONE;
  },
};

const MODERN_PROMPTS: Handlers = {
  test_input_required_result_prompt: requireInput(
    { user_context: { context: STRING } },
    createPrompt(createText("Hi")),
  ),
};

const LEGACY_PROMPTS: Handlers = {
  test_simple_prompt: () => createPrompt(createText("A simple prompt.")),
  test_prompt_with_arguments: ({ arguments: { arg1, arg2 } }) => createPrompt(createText(`${arg1} ${arg2}`)),
  test_prompt_with_embedded_resource: ({ arguments: { resourceUri } }) => createPrompt(createResource(resourceUri)),
  test_prompt_with_image: () => createPrompt(IMAGE),
};

const tools = isModern ? MODERN_TOOLS : LEGACY_TOOLS;
const prompts = isModern ? MODERN_PROMPTS : LEGACY_PROMPTS;

const COMMON_METHODS: Handlers = {
  "tools/list": () => ({ tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })) }),
  "tools/call": (params) => tools[params.name]?.(params) ?? {},
  "prompts/list": () => ({ prompts: Object.keys(prompts).map((name) => ({ name })) }),
  "prompts/get": (params) => prompts[params.name]?.(params) ?? {},
};

const MODERN_METHODS: Handlers = {
  "server/discover": () => ({ supportedVersions: ["2026-07-28"], capabilities: { tools: {}, prompts: {} } }),
};

const LEGACY_METHODS: Handlers = {
  initialize: () => ({
    protocolVersion: "2025-11-25",
    capabilities: {
      tools: { listChanged: true },
      prompts: { listChanged: true },
      resources: { subscribe: true },
      completions: {},
    },
    serverInfo: { name: "fixture", version: "1" },
  }),
  "resources/list": () => ({
    resources: ["static-text", "static-binary", "watched-resource"].map((name) => ({
      uri: `test://${name}`,
      name,
      description: name,
    })),
  }),
  "resources/templates/list": () => ({
    resourceTemplates: [{ uriTemplate: "test://template/{id}/data", name: "row" }],
  }),
  "resources/read": ({ uri }) => ({
    contents: [
      uri === "test://static-binary"
        ? { uri, mimeType: IMAGE.mimeType, blob: IMAGE.data }
        : { uri, mimeType: "text/plain", text: `The content of ${uri}` },
    ],
  }),
  "resources/subscribe": () => ({}),
  "resources/unsubscribe": () => ({}),
  "completion/complete": () => ({ completion: { values: ["paris"] } }),
};

const methods: Handlers = { ...COMMON_METHODS, ...(isModern ? MODERN_METHODS : LEGACY_METHODS) };

for await (const line of console) {
  const { id, method, params } = JSON.parse(line || "{}");
  if (id === undefined) continue;
  const handleRequest = methods[method] ?? (() => Promise.reject({ code: -32601, message: "Method not found" }));
  Promise.try(handleRequest, params).then(
    (result) => sendMessage({ id, result: isModern ? { resultType: "complete", ...result } : result }),
    (error) => sendMessage({ id, error }),
  );
}

export {};
