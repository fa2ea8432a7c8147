import { assertValidOutputPath, createBlobSaver } from "../../lib/mcp/blobs.ts";
import type { CallPreview, CallRequest, RequestCallbacks } from "../../lib/protocol/api.ts";
import { type BlobSaver, createToolError, renderResult } from "../../lib/protocol/content.ts";
import { AppError } from "../../lib/util/errors.ts";
import type { JsonObject } from "../../lib/util/json/values.ts";
import { isScoped } from "../../lib/util/process/caller.ts";
import { truncateToWidth } from "../../lib/util/text/display.ts";
import {
  assertNotScoped,
  type CommandContext,
  defineCommand,
  type ParameterMap,
  type ParsedValues,
} from "../cli/command.ts";
import { parseIntegerFlag } from "../cli/parse.ts";
import { ANSWER_FLAG, createElicitationHandler, readArgsFlag, readPairs } from "../flags/arguments.ts";
import { openServerAccess, parseTargetAndName, SERVER_FLAGS } from "../flags/server.ts";
import { formatProgress } from "../flags/verbose.ts";
import { BrokenPipeError, type Terminal } from "../ui/terminal.ts";
import type { LineOutcome } from "./batch.ts";
import { retryUnsent } from "./retry.ts";

const CALL_PARAMETERS = {
  server: { type: "positional", description: "A configured name, demo, or a URL" },
  tool: { type: "positional", description: "The tool's name" },
  arg: { type: "positional", multiple: true, description: "key=value, key:=json, or key@=file (- is stdin)" },
  args: { type: "string", valueHint: "json", description: "All arguments: JSON, @file, or - for stdin" },
  output: { type: "string", valueHint: "path", description: "A directory or file for images, audio and blobs" },
  "dry-run": { type: "boolean", description: "Print the typed arguments, and send no call" },
  retry: { type: "string", valueHint: "n", description: "Retry up to n times if the call was not sent" },
  batch: { type: "boolean", description: "Call once for each JSON line on stdin" },
  jobs: { type: "string", valueHint: "n", description: "The number of concurrent calls in a batch" },
  "fail-fast": { type: "boolean", description: "Send nothing after a batch's first failure" },
  "no-check": { type: "boolean", description: "Do not validate the arguments against the schema" },
  yes: { type: "boolean", alias: "y", description: "Approve a call that matches an ask rule" },
  ...ANSWER_FLAG,
  ...SERVER_FLAGS,
} as const satisfies ParameterMap;

type CallFlags = ParsedValues<typeof CALL_PARAMETERS>;

const MAX_PROGRESS_WIDTH = 79;

function validateFlags(flags: CallFlags, argumentWords: string[], context: CommandContext): void {
  const batchFlag = (["jobs", "fail-fast"] as const).find((name) => flags[name]);
  if (batchFlag && !flags.batch) {
    const hint = "Add --batch, and pass one JSON object per line on stdin.";
    throw new AppError("usage", `--${batchFlag} requires --batch`, hint);
  }
  const stdinReaders = [...argumentWords, ...flags.answer].filter((word) => /^[^=]+@=-$/.test(word));
  if (flags.args === "-" || flags.args === "@-") stdinReaders.push(`--args ${flags.args}`);
  if (flags.batch) stdinReaders.push("--batch");
  if (stdinReaders.length > 1)
    throw new AppError(
      "usage",
      `stdin can be read only once, but is used by ${stdinReaders.join(" and ")}`,
      "Use a file for one of them.",
    );
  if (flags.output !== undefined) assertValidOutputPath(context.caller, flags.output);
  if (flags.yes) assertNotScoped(context, "--yes");
}

/** The callbacks that answer elicitations and approval requests, and show progress. */
async function createInteractiveCallbacks(
  flags: CallFlags,
  { ui, caller }: CommandContext,
): Promise<Partial<RequestCallbacks>> {
  const canPrompt = ui.canPrompt && !flags.batch && !isScoped(caller);
  const callbacks: Partial<RequestCallbacks> = { elicit: await createElicitationHandler(flags.answer, ui, canPrompt) };
  if (flags.yes) callbacks.approve = async () => "once";
  else if (canPrompt)
    callbacks.approve = async (request) => (await import("../ui/forms.ts")).promptApproval(ui, request);
  if (ui.tty.stderr && !flags.batch)
    callbacks.onProgress = (progress) => ui.showProgress(truncateToWidth(formatProgress(progress), MAX_PROGRESS_WIDTH));
  return callbacks;
}

async function printResult(result: JsonObject, tool: string, saveBlob: BlobSaver, ui: Terminal): Promise<void> {
  try {
    if (ui.json) await ui.printJson(result);
    else if (result.isError !== true) for (const part of renderResult(result, saveBlob)) await ui.print(part);
  } catch (error) {
    // The exit code describes the call, even if the reader has closed the pipe.
    if (!(error instanceof BrokenPipeError)) throw error;
  }
  if (result.isError === true) throw createToolError(tool, result, ui.json ? undefined : saveBlob);
}

export default defineCommand({
  description:
    "Run a tool. A call is sent at most once.\nWith a server and a tool, --help shows that tool's arguments.",
  args: CALL_PARAMETERS,
  examples: [
    "chatcli call demo echo message=hi",
    "chatcli call files write_file path=notes.txt content@=draft.txt",
    "chatcli call --stdio 'node server.js' search query=mcp limit=5 --json",
    "chatcli call demo echo --batch --jobs 8 < calls.jsonl",
  ],
  async run(flags, context) {
    const { ui, signal } = context;
    const [target, tool, argumentWords] = parseTargetAndName(
      flags,
      [flags.server, flags.tool, ...flags.arg],
      "tool",
      "Write chatcli call <server> <tool> [key=value]...; chatcli tools lists them.",
    );
    const jobCount = parseIntegerFlag("--jobs", flags.jobs, 1) ?? 1;
    const maxRetryCount = parseIntegerFlag("--retry", flags.retry) ?? 0;
    validateFlags(flags, argumentWords, context);

    const { api, timeoutMs, callbacks: baseCallbacks } = openServerAccess(context, flags);
    const request: CallRequest = {
      target,
      tool,
      args: await readArgsFlag(flags.args, ui),
      pairs: await readPairs(argumentWords, ui),
      unchecked: flags["no-check"] || undefined,
      hasAnswers: flags.answer.length > 0 || undefined,
      raw: true,
    };
    const callbacks = { ...(await createInteractiveCallbacks(flags, context)), ...baseCallbacks };
    const retryOptions = { maxRetryCount, timeoutMs, signal, warn: flags.batch ? undefined : callbacks.warn };
    const sendRequest = <Result>(
      send: (attempt: CallRequest) => Promise<Result>,
      lineArgs?: JsonObject,
    ): Promise<Result> => {
      const args = { ...request.args, ...lineArgs };
      return retryUnsent((timeoutMs) => send({ ...request, args, timeoutMs }), retryOptions);
    };
    const callTool = (lineArgs?: JsonObject): Promise<JsonObject> =>
      sendRequest((attempt) => api.callTool(attempt, callbacks), lineArgs);
    const previewTool = async (lineArgs?: JsonObject): Promise<CallPreview> => {
      const { previewCall } = await import("./dry-run.ts");
      return sendRequest((attempt) => previewCall(api, attempt, callbacks), lineArgs);
    };

    if (flags.batch) {
      const { runBatch } = await import("./batch.ts");
      const processLine = async (lineArgs: JsonObject): Promise<LineOutcome> => {
        if (flags["dry-run"]) return { arguments: (await previewTool(lineArgs)).args };
        const result = await callTool(lineArgs);
        return { result, error: result.isError === true ? createToolError(tool, result) : undefined };
      };
      return runBatch(ui, { processLine, jobCount, failFast: flags["fail-fast"], hasRetries: maxRetryCount > 0 });
    }
    if (flags["dry-run"]) {
      const { printPreview } = await import("./dry-run.ts");
      await printPreview(await previewTool(), ui);
    } else await printResult(await callTool(), tool, createBlobSaver(context.caller, flags.output), ui);
  },
});
