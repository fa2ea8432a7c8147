import { type ApiClientOptions, createApiClient } from "../../lib/client/api-client.ts";
import type { RequestCallbacks } from "../../lib/protocol/api.ts";
import type { DaemonApi } from "../../lib/protocol/routes.ts";
import { AppError } from "../../lib/util/errors.ts";
import { isScoped } from "../../lib/util/process/caller.ts";
import { assertNotScoped, type CommandContext, type ParameterMap } from "./command.ts";

/** The flags that select an instance. */
export const INSTANCE_FLAGS = {
  session: { type: "string", valueHint: "name", description: "Use this session's server instances" },
  shared: { type: "boolean", description: "Use serve's instance, whatever its environment" },
} as const satisfies ParameterMap;

export const DIRECT_FLAG = {
  direct: { type: "boolean", description: "Use no daemon, and leave nothing running" },
} as const satisfies ParameterMap;

type OpenApiOptions = Partial<Pick<ApiClientOptions, "role" | "direct" | "shared">> & { session?: string };

/** The API for a command, which is closed when the command ends. */
export function openApi(context: CommandContext, { role, direct, shared, session }: OpenApiOptions = {}): DaemonApi {
  const [firstFlag, secondFlag] = [direct && "--direct", shared && "--shared", session && "--session"].filter(Boolean);
  if (secondFlag) throw new AppError("usage", `${firstFlag} and ${secondFlag} cannot be combined`, "Pass one of them.");
  if (firstFlag) assertNotScoped(context, firstFlag);
  const api = createApiClient({
    caller: context.caller,
    role: role ?? { caller: "call", model: false },
    direct,
    shared,
    createInProcessBackend: async (identity) =>
      (await import("../../lib/daemon/in-process.ts")).createInProcessBackend(identity),
    handleChannelRequest: async (...args) =>
      (await import("../../lib/daemon/channel-api.ts")).handleChannelRequest(context.caller, ...args),
  });
  context.defer(() => api.close());
  return api;
}

/** The callbacks that all commands share. */
export function createRequestCallbacks(context: CommandContext): RequestCallbacks {
  const { ui, caller, signal } = context;
  // A pipe can be read only once, and the trust prompt is shown only once.
  const pipeContents = new Map<string, Promise<string>>();
  let trustPrompt: Promise<void> | undefined;
  const offerTrust = (): Promise<void> => {
    trustPrompt ??= import("./trust-prompt.ts").then((prompt) => prompt.offerTrust(context));
    return trustPrompt;
  };
  return {
    signal,
    warn: (message) => ui.warn(message),
    readPipe: (path) => pipeContents.getOrInsertComputed(path, () => ui.readInput(path)),
    offerTrust: ui.canPrompt && !isScoped(caller) ? offerTrust : undefined,
  };
}
