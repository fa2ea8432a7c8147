import { assertValidConsumerName } from "../lib/channels/read-offsets.ts";
import { findEntry } from "../lib/config/resolve/target.ts";
import { pushMessages } from "../lib/gateway/channel-push.ts";
import { createChannelsTool } from "../lib/gateway/channels-tool.ts";
import { Gateway } from "../lib/gateway/gateway.ts";
import { type StdioGatewayOptions, serveStdio } from "../lib/gateway/stdio-server.ts";
import type { ToolCatalogOptions } from "../lib/tools/catalog.ts";
import { waitForAbort } from "../lib/util/async/abort.ts";
import { AppError, getErrorMessage } from "../lib/util/errors.ts";
import { isScoped } from "../lib/util/process/caller.ts";
import { parseTimeout } from "../lib/util/text/duration.ts";
import { openReadOffsets } from "./channels/access.ts";
import { openApi } from "./cli/api.ts";
import {
  assertNotScoped,
  type CommandContext,
  defineCommand,
  type ParameterMap,
  type ParsedValues,
} from "./cli/command.ts";
import { computeGatewayId, createCatalogOptions, MODEL_FLAGS } from "./flags/model.ts";

const GATEWAY_PARAMETERS = {
  setup: { type: "positional", description: "The word setup" },
  agent: { type: "positional", description: "claude, codex, gemini, opencode, cursor or vscode" },
  only: { type: "string", valueHint: "a,b", description: "Offer just these servers, or @channels" },
  search: { type: "boolean", description: "Offer only search_tools and call_tool" },
  listen: { type: "string", valueHint: "[host:]port", description: "Serve HTTP at /mcp, with a token" },
  "allow-host": {
    type: "string",
    multiple: true,
    valueHint: "name",
    description: "Also accept this name in Host and Origin",
  },
  ...MODEL_FLAGS,
  frozen: { type: "boolean", description: "Do not follow config changes, except plugins" },
  consumer: { type: "string", valueHint: "name", description: "Track what the agent has read under this name" },
  push: { type: "string", valueHint: "pattern", description: "Push unread matching messages to Claude Code" },
  hook: { type: "boolean", description: "With setup: print the hook for unread messages" },
  "list-timeout": { type: "string", valueHint: "time", description: "How long a list waits for a new server (1s)" },
} as const satisfies ParameterMap;

type GatewayFlags = ParsedValues<typeof GATEWAY_PARAMETERS>;

/** The parameters that `gateway setup` does not copy into the agent's entry. */
const NON_ENTRY_PARAMETERS = new Set(["setup", "agent", "allow-host", "yolo"]);
const DEFAULT_PUSH_CONSUMER = "agent";
const CHANNELS_SELECTOR = "@channels";
/** Some agents continue without the gateway's tools after 1.5 s. A slower server is announced by `list_changed`. */
const DEFAULT_LIST_TIMEOUT_MS = 1000;

function parseOnlyFlag({ only }: GatewayFlags): string[] | undefined {
  return only?.split(",").map((name) => name.trim());
}

/** The channels tool reads every server's messages, so `--only` must name it. */
function isChannelsToolSelected(flags: GatewayFlags): boolean {
  return parseOnlyFlag(flags)?.includes(CHANNELS_SELECTOR) ?? true;
}

function assertValidFlags(flags: GatewayFlags, context: CommandContext): void {
  if (flags.setup !== undefined && flags.setup !== "setup")
    throw new AppError("usage", `unexpected argument "${flags.setup}"`, "See chatcli gateway --help");
  if (flags.setup && flags.listen !== undefined)
    throw new AppError("usage", "setup prints an entry for stdio", "Omit --listen.");
  if (flags.hook && !flags.setup)
    throw new AppError("usage", "--hook needs setup", "Write chatcli gateway setup claude --hook.");
  if (flags.push !== undefined && (flags.hook || flags.listen !== undefined)) {
    const message = `--push and ${flags.hook ? "--hook" : "--listen"} cannot be combined`;
    throw new AppError("usage", message, "Pass one of them.");
  }
  if (flags.push !== undefined && !isChannelsToolSelected(flags)) {
    const message = "--push needs the channels tool, with which the model acknowledges a message";
    throw new AppError("usage", message, `Add ${CHANNELS_SELECTOR} to --only.`);
  }
  if (flags.setup) assertNotScoped(context, "setup");
  if (flags.listen !== undefined) assertNotScoped(context, "--listen");
}

function parseListTimeout(text: string | undefined): number {
  if (text === undefined) return DEFAULT_LIST_TIMEOUT_MS;
  const timeoutMs = parseTimeout(text);
  if (timeoutMs !== undefined) return timeoutMs;
  throw new AppError("usage", `--list-timeout "${text}" is not a duration`, "Write one such as 500ms or 10s.");
}

function formatEntryFlags(flags: GatewayFlags): string[] {
  return Object.keys(GATEWAY_PARAMETERS).flatMap((name) => {
    const value = !NON_ENTRY_PARAMETERS.has(name) && flags[name as keyof GatewayFlags];
    if (typeof value === "string") return [`--${name}`, value];
    return value ? [`--${name}`] : [];
  });
}

/**
 * With `--direct`, a gateway that is an entry of its own config would start copies of itself without end. So its
 * servers inherit its id, and a gateway that has inherited its own id offers no servers.
 */
async function createGatewayCatalogOptions(
  flags: GatewayFlags,
  context: CommandContext,
): Promise<Omit<ToolCatalogOptions, "listTimeoutMs">> {
  const gatewayId = computeGatewayId(context.caller);
  const ancestorIds = context.caller.env.CHATCLI_GATEWAY_IDS?.split(",") ?? [];
  let { caller } = context;
  if (flags.direct)
    caller = { ...caller, env: { ...caller.env, CHATCLI_GATEWAY_IDS: [...ancestorIds, gatewayId].join() } };
  const options = await createCatalogOptions("gateway", flags, { ...context, caller });
  const only = ancestorIds.includes(gatewayId) ? [] : parseOnlyFlag(flags);
  if (only && !flags.shared)
    for (const name of only) if (name !== CHANNELS_SELECTOR) findEntry(name, options.getConfig(), caller);
  return { ...options, only };
}

async function runHttpGateway(gateway: Gateway, flags: GatewayFlags, context: CommandContext): Promise<void> {
  const { ui, caller, signal } = context;
  const { HttpGatewayServer, loadGatewayToken } = await import("../lib/gateway/http-server.ts");
  const { parseListenAddress } = await import("../lib/util/net/http-server.ts");
  const address = parseListenAddress(flags.listen ?? "");
  const { token, source } = await loadGatewayToken(caller);
  const url = await new HttpGatewayServer(gateway, { address, token, allowedHosts: flags["allow-host"] }).listen(
    signal,
  );
  const notice = `The gateway is at ${url}\nClients send "Authorization: Bearer <token>", with the token in ${source}`;
  if (ui.json) await ui.printJson({ url, tokenSource: source });
  else ui.printNotice(notice);
  await waitForAbort(signal);
}

export default defineCommand({
  description:
    "Offer all servers to an agent as one MCP server, on stdio or HTTP.\n" +
    "gateway setup <agent> prints the entry that connects an agent to it.",
  args: GATEWAY_PARAMETERS,
  examples: ["chatcli gateway setup claude", "chatcli gateway setup codex --hook", "chatcli gateway --listen 7438"],
  async run(flags, context) {
    const { ui, caller, signal } = context;
    assertValidFlags(flags, context);
    const listTimeoutMs = parseListTimeout(flags["list-timeout"]);
    if (flags.consumer !== undefined) assertValidConsumerName(flags.consumer);
    if (flags.hook) return (await import("./gateway/setup.ts")).printPromptHook(flags.agent, flags.consumer, context);
    const options = await createGatewayCatalogOptions(flags, context);
    if (flags.setup) {
      const { printAgentEntry } = await import("./gateway/setup.ts");
      return printAgentEntry(flags.agent, formatEntryFlags(flags), options, context);
    }

    // A trigger run sees only its own message, even if its agent's usual entry has --push.
    const hasChannels = !isScoped(caller) && isChannelsToolSelected(flags);
    const consumer = flags.consumer ?? (flags.push === undefined ? undefined : DEFAULT_PUSH_CONSUMER);
    if (hasChannels && consumer) await openReadOffsets(context, consumer);
    const channels = { api: openApi(context), home: caller.home, consumer, pushPattern: flags.push };
    const lifetime = new AbortController();
    context.defer(() => lifetime.abort());
    const gateway = await Gateway.open({
      ...options,
      callbacks: { ...options.callbacks, signal: lifetime.signal },
      builtInTools: hasChannels ? [createChannelsTool(channels)] : [],
      frozen: flags.frozen,
      listTimeoutMs,
      maxToolCount: flags.search ? -1 : Infinity,
      isScoped: isScoped(caller),
    });
    if (flags.listen !== undefined) return runHttpGateway(gateway, flags, context);
    if (ui.tty.stdin)
      ui.printNotice("The gateway speaks MCP on stdin and stdout; an agent should start it. Ctrl-C ends it.");
    const startPush: StdioGatewayOptions["startPush"] = (send, pushSignal) =>
      pushMessages(channels, send, pushSignal).catch((error) => {
        if (!pushSignal.aborted) ui.warn(`--push has stopped: ${getErrorMessage(error)}`);
      });
    await serveStdio(gateway, {
      input: ui.readStdinChunks(),
      write: (parts) => ui.writeParts(parts),
      signal,
      startPush: hasChannels && flags.push !== undefined ? startPush : undefined,
    });
  },
});
