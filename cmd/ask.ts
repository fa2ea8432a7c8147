import { runAgentLoop } from "../lib/agent/loop.ts";
import { DEFAULT_CONTEXT_MESSAGE_COUNT, formatContextBlock } from "../lib/channels/context.ts";
import { readLog } from "../lib/channels/log-reader.ts";
import { createChannelsTool } from "../lib/gateway/channels-tool.ts";
import type { RequestCallbacks } from "../lib/protocol/api.ts";
import { ToolCatalog } from "../lib/tools/catalog.ts";
import { AppError } from "../lib/util/errors.ts";
import { truncateText } from "../lib/util/text/truncate.ts";
import { openApi } from "./cli/api.ts";
import { defineCommand } from "./cli/command.ts";
import { createCatalogOptions, MODEL_FLAGS } from "./flags/model.ts";
import { promptApproval, respondToElicitation } from "./ui/forms.ts";

const LIST_TIMEOUT_MS = 60_000;
const MAX_ERROR_LENGTH = 500;

function formatCallNotice(tool: string, error?: AppError): string {
  if (!error) return `[${tool}] ok`;
  return `[${tool}] ${truncateText(error.message, MAX_ERROR_LENGTH)}\n${error.hint}`.trimEnd();
}

export default defineCommand({
  description: "Ask a model, which may call your servers' tools.\nThe model is set under [agent] in config.toml.",
  args: {
    question: { type: "positional", required: true, multiple: true, description: "What to ask; - reads it from stdin" },
    ...MODEL_FLAGS,
  },
  examples: ["chatcli ask 'Which builds failed today?'", "chatcli ask --yolo - < task.txt"],
  async run(flags, context) {
    const { ui, caller } = context;
    const { ModelClient } = await import("../lib/agent/model-client.ts");
    const options = await createCatalogOptions("ask", flags, context);
    const { agent, error: settingsError } = options.getConfig().settings;
    if (settingsError) throw settingsError;
    const model = new ModelClient(agent, caller.env);
    const question = flags.question.join(" ");
    const prompt = question === "-" ? await ui.readInput("-") : question;
    if (!prompt.trim()) throw new AppError("usage", "the question is empty", "Write chatcli ask 'your question'.");

    const canPrompt = ui.canPrompt && question !== "-";
    const callbacks: RequestCallbacks = {
      ...options.callbacks,
      approve: canPrompt ? (request) => promptApproval(ui, request) : undefined,
      elicit: (params) => respondToElicitation(ui, [], params, canPrompt),
    };
    const builtInTools = [createChannelsTool({ api: openApi(context), home: caller.home })];
    const { messages } = readLog(caller.home, { limit: DEFAULT_CONTEXT_MESSAGE_COUNT });
    const result = { answer: "", calls: [] as { tool: string; outcome: string }[] };
    await runAgentLoop({
      model,
      tools: new ToolCatalog({ ...options, builtInTools, listTimeoutMs: LIST_TIMEOUT_MS }),
      callbacks,
      prompt,
      context: messages.length > 0 ? formatContextBlock(messages) : undefined,
      maxTurns: agent.max_turns,
      onText: async (text) => {
        result.answer += text;
        if (!ui.json) await ui.write(text);
      },
      onCall: (tool, error) => {
        result.calls.push({ tool, outcome: error?.code ?? "ok" });
        if (!ui.json) ui.printNotice(formatCallNotice(tool, error));
      },
    });
    if (ui.json) await ui.printJson(result);
  },
});
