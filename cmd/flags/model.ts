import { hostname } from "node:os";
import { ConfigCache } from "../../lib/config/config.ts";
import type { ToolCatalogOptions } from "../../lib/tools/catalog.ts";
import { AuditLog } from "../../lib/util/audit-log.ts";
import { type Caller, isScoped } from "../../lib/util/process/caller.ts";
import { computeDigest } from "../../lib/util/text/digest.ts";
import { createRequestCallbacks, DIRECT_FLAG, INSTANCE_FLAGS, openApi } from "../cli/api.ts";
import { assertNotScoped, type CommandContext, type ParameterMap, type ParsedValues } from "../cli/command.ts";

/** The flags of the commands that offer tools to a model. */
export const MODEL_FLAGS = {
  yolo: { type: "boolean", description: "Approve every call that no rule denies or asks about" },
  names: { type: "enum", options: ["long", "short"], description: "mcp__server__tool, or mcp_tool" },
  ...INSTANCE_FLAGS,
  ...DIRECT_FLAG,
} as const satisfies ParameterMap;

/** Equal for all gateways over one home and config file. */
export function computeGatewayId({ home, configFile }: Caller): string {
  return computeDigest(JSON.stringify([hostname(), home, configFile]));
}

export async function createCatalogOptions(
  caller: string,
  flags: ParsedValues<typeof MODEL_FLAGS>,
  context: CommandContext,
): Promise<Omit<ToolCatalogOptions, "listTimeoutMs">> {
  // A trigger's agent may start the gateway from its usual entry, which has --yolo. There it is ignored, not refused.
  const yolo = flags.yolo && !context.caller.rescoped;
  if (yolo) assertNotScoped(context, "--yolo");
  const role = { caller, model: true, yolo };
  const configs = new ConfigCache();
  return {
    api: openApi(context, { ...flags, role }),
    auditLog: new AuditLog(context.caller.home, ({ message }) => context.ui.warn(message)),
    nameStyle: flags.names ?? "long",
    getConfig: () => configs.get(context.caller),
    listCacheScope: isScoped(context.caller) || flags.shared ? undefined : { caller: context.caller, role },
    gatewayId: computeGatewayId(context.caller),
    callbacks: { ...createRequestCallbacks(context), offerTrust: undefined },
  };
}
