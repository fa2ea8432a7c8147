import { listMissingVariables } from "../config/resolve/entry-variables.ts";
import type { CallRequest, RequestCallbacks, RequestOrigin } from "../protocol/api.ts";
import type { Tool } from "../protocol/mcp.ts";
import { sanitizeTool } from "../schema/sanitize.ts";
import type { AuditLog } from "../util/audit-log.ts";
import { AppError, getErrorMessage, toAppError } from "../util/errors.ts";
import { filterObjects, isObject, type JsonObject, toNativeNumbers } from "../util/json/values.ts";
import { recordBuiltInCall } from "./audit/call-audit.ts";
import { CatalogServerSet, type CatalogServerSetOptions, isServerAvailable } from "./catalog-servers.ts";
import { type NameStyle, sanitizeToolName, ToolNameMap } from "./name-map.ts";
import { BUILT_IN_SERVER, evaluateBuiltInPolicy, type ServerTool } from "./policy/evaluate.ts";
import { formatQualifiedName } from "./policy/tool-names.ts";
import {
  CALL_TOOL_NAME,
  createSearchModeTools,
  DEFAULT_MATCH_COUNT,
  parseWrappedCall,
  SEARCH_INPUT_SCHEMA,
  SEARCH_TOOL_NAME,
} from "./search-mode.ts";

/** A tool that chatcli implements itself. Permission rules apply to it as to any other. */
export interface BuiltInTool {
  definition: Tool;
  call(args: JsonObject, signal: AbortSignal): Promise<string>;
}

export interface ToolCatalogOptions extends CatalogServerSetOptions {
  nameStyle: NameStyle;
  builtInTools?: BuiltInTool[];
  /** Receives the end record of a built-in tool's call. */
  auditLog?: AuditLog;
  /** The time that a list waits for a server that is still starting. */
  listTimeoutMs: number;
  /** Above this count, `search_tools` and `call_tool` are listed instead. The default is OpenAI's limit of 128. */
  maxToolCount?: number;
  /** Whether results may contain `RawJson`. */
  allowsRawJson?: boolean;
}

type ListedTool = ServerTool & { serverDefinition: Tool };

interface VisibleTool {
  server: string;
  /** The server's own definition. */
  tool: Tool;
  /** The sanitized and renamed definition that a model receives. */
  definition: Tool;
}

/** A call with the server's own names for the tool and its arguments. */
type ResolvedCall = Pick<CallRequest, "tool" | "args"> & { target: string };

const DEFAULT_MAX_TOOL_COUNT = 128;
const MISSING_VARIABLE_HINT =
  "If it needs a variable, tell the user to export that, and to update this agent's entry with: chatcli gateway setup";

function createTextResult(text: string): JsonObject {
  return { content: [{ type: "text", text }] };
}

async function assertValidArguments(inputSchema: unknown, args: JsonObject): Promise<void> {
  const { findSchemaError } = await import("../schema/validate.ts");
  const error = findSchemaError(inputSchema, args, { allowTypos: true });
  if (error) throw new AppError("bad-arguments", error.problem, error.suggestion);
}

/** Reverses the renaming of arguments by `sanitizeTool`. */
function restoreArgumentNames(args: JsonObject, originalNames?: Map<string, string>): JsonObject {
  if (!originalNames?.size) return args;
  const entries = Object.entries(args).map(([name, value]) => {
    const originalName = originalNames.get(name);
    if (originalName === undefined || !Object.hasOwn(args, originalName)) return [originalName ?? name, value];
    throw new AppError("bad-arguments", `"${name}" and "${originalName}" are the same argument`, "Send one of them.");
  });
  return Object.fromEntries(entries);
}

/** The tools of all servers under one set of names, as the gateway and the agent offer them to a model. */
export class ToolCatalog {
  readonly servers: CatalogServerSet;
  readonly #options: ToolCatalogOptions;
  readonly #nameMap: ToolNameMap;
  readonly #originalArgumentNames = new Map<string, Map<string, string>>();
  readonly #emittedWarnings = new Set<string>();
  readonly #calledServers = new Set<string>();
  /** The server whose `overrides` hides each `@built-in` or qualified name. */
  #overridingServers = new Map<string, string>();

  constructor(options: ToolCatalogOptions) {
    this.#options = options;
    this.servers = new CatalogServerSet(options);
    this.#nameMap = new ToolNameMap(options.nameStyle);
  }

  async listTools(): Promise<Tool[]> {
    const { maxToolCount = DEFAULT_MAX_TOOL_COUNT, getConfig } = this.#options;
    const visibleTools = await this.#listVisibleTools();
    if (visibleTools.length <= maxToolCount) return visibleTools.map(({ definition }) => definition);
    const { entries } = getConfig();
    const summaries = [...Map.groupBy(visibleTools, ({ server }) => server)].map(([name, tools]) => ({
      name,
      description: entries.get(name)?.description ?? tools.map(({ tool }) => tool.name).join(", "),
    }));
    return createSearchModeTools(summaries);
  }

  /** Returns each server's error or missing variables, followed by each server's own instructions. */
  async getInstructions(): Promise<string> {
    const serversWithVisibleTools = new Set((await this.#partitionTools()).visible.map(({ server }) => server));
    const warnings: (string | undefined)[] = [];
    const sections: string[] = [];
    for (const [name, { error, listing }] of this.servers.byName) {
      if (error) {
        const hint = error.code === "config" ? MISSING_VARIABLE_HINT : error.hint;
        warnings.push(`The tools of "${name}" are missing: ${error.message}. ${hint}`);
      } else {
        warnings.push(this.#getMissingVariableWarning(name));
      }
      const isRelevant = serversWithVisibleTools.has(name) || listing?.tools.length === 0;
      if (isRelevant && listing?.instructions) sections.push(`## Server "${name}"\n\n${listing.instructions}`);
    }
    return [...warnings, ...sections].filter(Boolean).join("\n\n");
  }

  /** Returns the server that a call with this `name` and `args` is routed to. */
  getServerName(name: string, args: unknown): string | undefined {
    const wrappedName = name === CALL_TOOL_NAME && isObject(args) ? String(args.name) : name;
    return this.#nameMap.resolveName(wrappedName)?.server;
  }

  /** A call that is rejected before it reaches the API is audited too. */
  async callTool(
    name: string,
    args: unknown,
    callbacks: RequestCallbacks,
    origin: RequestOrigin = {},
  ): Promise<JsonObject> {
    if (name === SEARCH_TOOL_NAME) return createTextResult(await this.#searchTools(args));
    const { api, auditLog } = this.#options;
    let call: ResolvedCall;
    try {
      if (name === CALL_TOOL_NAME) ({ name, args } = parseWrappedCall(args));
      call = await this.#resolveCall(name, args);
    } catch (error) {
      const route = this.#findBuiltInTool(name)
        ? { server: BUILT_IN_SERVER, tool: name }
        : this.#nameMap.resolveName(name);
      const tool = route ? formatQualifiedName(route.server, route.tool) : name;
      await api
        .recordRejectedCall({ ...origin, tool, errorCode: toAppError(error).code }, callbacks)
        .catch((cause) => callbacks.warn?.(`cannot audit the call of ${tool}: ${getErrorMessage(cause)}`));
      throw error;
    }
    const builtInTool = this.#findBuiltInTool(name);
    if (!builtInTool) return this.#callServerTool(name, { ...call, ...origin }, callbacks);
    const startRecord = await api.authorizeBuiltInCall({ tool: name, args: call.args, ...origin }, callbacks);
    const runTool = (): Promise<string> => builtInTool.call(call.args, callbacks.signal);
    return createTextResult(await recordBuiltInCall(auditLog, startRecord, runTool));
  }

  #findBuiltInTool(name: string): BuiltInTool | undefined {
    return this.#options.builtInTools?.find(({ definition }) => definition.name === name);
  }

  async #resolveCall(name: string, args: unknown): Promise<ResolvedCall> {
    if (!isObject(args))
      throw new AppError("bad-arguments", `the arguments for ${name} are not a JSON object`, "Nothing was called.");
    const route = this.#nameMap.resolveName(name) ?? (await this.#discoverRoute(name));
    const builtInTool = this.#findBuiltInTool(name);
    if (builtInTool) {
      this.#assertNotOverridden(name, `@${name}`);
      await assertValidArguments(builtInTool.definition.inputSchema, args);
      return { target: BUILT_IN_SERVER, tool: name, args };
    }
    if (!route) throw new AppError("unknown-tool", `there is no tool "${name}"`, "List or search the tools again.");
    const { server, tool } = route;
    this.#assertNotOverridden(name, formatQualifiedName(server, tool));
    return { target: server, tool, args: restoreArgumentNames(args, this.#originalArgumentNames.get(name)) };
  }

  /** Lists the servers' tools, split by whether a model may see them. */
  async #partitionTools(): Promise<{ visible: ListedTool[]; hidden: ServerTool[] }> {
    const { frozen = false, listTimeoutMs } = this.#options;
    const listings = await this.servers.listTools(listTimeoutMs);
    this.#overridingServers = new Map(
      listings.flatMap(({ server, overrides }) =>
        overrides.filter((name) => !name.startsWith(formatQualifiedName(server, ""))).map((name) => [name, server]),
      ),
    );
    const visible: ListedTool[] = [];
    const hidden: ServerTool[] = [];
    for (const [server, state] of this.servers.byName) {
      for (const { tool, decision } of state.listing?.tools ?? []) {
        const isVisible =
          (frozen || isServerAvailable(state)) &&
          decision.verdict !== "deny" &&
          !this.#overridingServers.has(formatQualifiedName(server, tool.name));
        if (isVisible) visible.push({ server, tool: tool.name, serverDefinition: tool });
        else hidden.push({ server, tool: tool.name });
      }
    }
    return { visible, hidden };
  }

  async #listVisibleTools(): Promise<VisibleTool[]> {
    const { builtInTools = [], getConfig } = this.#options;
    const { visible, hidden } = await this.#partitionTools();
    const names = this.#nameMap.assignNames(visible);
    // Hidden tools get names too, so that a call to one is refused with the actual reason.
    this.#nameMap.assignNames(hidden);
    const tools = visible.flatMap(
      ({ server, serverDefinition }, index) => this.#exposeTool(server, serverDefinition, names[index] ?? "") ?? [],
    );
    for (const { definition } of builtInTools) {
      const { verdict } = evaluateBuiltInPolicy(definition.name, getConfig().settings.rules);
      if (verdict === "deny" || this.#overridingServers.has(`@${definition.name}`)) continue;
      tools.push({ server: BUILT_IN_SERVER, tool: definition, definition });
    }
    return tools;
  }

  #exposeTool(server: string, tool: Tool, name: string): VisibleTool | undefined {
    const sanitized = sanitizeTool(tool, (reason) => {
      const warning = `tool "${tool.name}" of server "${server}" ${reason}`;
      if (!this.#emittedWarnings.has(warning)) this.#options.callbacks.warn?.(warning);
      this.#emittedWarnings.add(warning);
    });
    if (!sanitized) return undefined;
    this.#originalArgumentNames.set(name, sanitized.originalArgumentNames);
    const description = `[MCP:${server}] ${sanitized.definition.description ?? ""}`.trimEnd();
    const definition: Tool = { ...sanitized.definition, name, description };
    // No prompt includes _meta, so this marker keeps an agent's prompt cache valid.
    if (this.servers.byName.get(server)?.isRemoved) definition._meta = { "chatcli/state": "removed" };
    return { server, tool, definition };
  }

  /** An agent may withhold its environment from the gateway. Only its model can then tell the user. */
  #getMissingVariableWarning(server: string): string | undefined {
    const { listCacheScope, getConfig } = this.#options;
    const entry = getConfig().entries.get(server);
    if (!listCacheScope || !entry || entry.shared) return undefined;
    const missing = listMissingVariables(entry, listCacheScope.caller.env);
    if (missing.length === 0) return undefined;
    return `Server "${server}" runs without ${missing.join(", ")}, which chatcli was not given. ${MISSING_VARIABLE_HINT}`;
  }

  async #searchTools(args: unknown): Promise<string> {
    await assertValidArguments(SEARCH_INPUT_SCHEMA, isObject(args) ? args : {});
    const { query, limit = DEFAULT_MATCH_COUNT } = toNativeNumbers(args) as { query: string; limit?: number };
    const visibleTools = await this.#listVisibleTools();
    let matches = visibleTools.filter(({ definition }) => query === "" || definition.name === query).slice(0, limit);
    if (matches.length === 0) {
      const { searchTools } = await import("./search.ts");
      matches = searchTools(visibleTools, query, limit);
    }
    if (matches.length === 0) return "No tool matches. Try other words, or a server's name.";
    return matches
      .map(({ definition: { name, description, inputSchema } }) => JSON.stringify({ name, description, inputSchema }))
      .join("\n");
  }

  /** Resolves an unknown `name`, whose server may still be starting or may have added the tool since it was listed. */
  async #discoverRoute(name: string): Promise<ServerTool | undefined> {
    await this.#listVisibleTools();
    const candidates = [...this.servers.byName.keys()].filter((server) =>
      name.startsWith(sanitizeToolName(formatQualifiedName(server, ""))),
    );
    if (!this.#nameMap.resolveName(name) && candidates.length > 0) {
      await Promise.all(candidates.map((server) => this.servers.waitForTools(server)));
      await this.#listVisibleTools();
    }
    const route = this.#nameMap.resolveName(name);
    const serverError = this.servers.byName.get(candidates[0] ?? "")?.error;
    if (!route && serverError) throw serverError;
    return route;
  }

  #assertNotOverridden(name: string, overrideKey: string): void {
    const server = this.#overridingServers.get(overrideKey);
    if (!server) return;
    const message = `${name} is hidden while server "${server}" is connected`;
    throw new AppError("refused", message, "Use that server's tools.");
  }

  async #callServerTool(name: string, call: ResolvedCall, callbacks: RequestCallbacks): Promise<JsonObject> {
    const server = call.target;
    const { api, getConfig, allowsRawJson } = this.#options;
    const isFirstCall = !this.#calledServers.has(server);
    this.#calledServers.add(server);
    try {
      const result = await api.callTool({ ...call, raw: allowsRawJson, exact: true }, callbacks);
      const warning = isFirstCall || result.isError === true ? this.#getMissingVariableWarning(server) : undefined;
      if (!warning) return result;
      return { ...result, content: [...filterObjects(result.content), { type: "text", text: warning }] };
    } catch (error) {
      const code = error instanceof AppError ? error.code : undefined;
      const isDisabled = code === "config" && getConfig().entries.get(server)?.enabled === false;
      if (!isDisabled && code !== "unknown-server" && code !== "unknown-tool") throw error;
      const reason = code === "unknown-tool" ? "has removed it" : "was removed from the configuration";
      const message = `${name} is no longer available: server "${server}" ${reason}`;
      throw new AppError("refused", message, "Do not call it again.");
    } finally {
      this.servers.markLive(server);
    }
  }
}
