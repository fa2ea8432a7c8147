import type { PermissionRule } from "../config/file/permissions.ts";
import type { Settings } from "../config/file/settings.ts";
import type { Deadline } from "../mcp/deadline.ts";
import type { CallRequest, RequestCallbacks } from "../protocol/api.ts";
import type { Tool, ToolDescriptor, ToolMap } from "../protocol/mcp.ts";
import type { CallerRole, PolicyDecision } from "../protocol/policy.ts";
import { coerceArguments } from "../schema/introspect.ts";
import { findSchemaError } from "../schema/validate.ts";
import { CallRefusedError, type DecidedCall } from "../tools/audit/call-audit.ts";
import {
  BUILT_IN_SERVER,
  type ConditionEvaluator,
  describeDecidingRule,
  evaluateBuiltInPolicy,
  evaluatePolicy,
  getCallerKind,
} from "../tools/policy/evaluate.ts";
import {
  createUnknownToolError,
  formatAllowRuleHint,
  formatQualifiedName,
  resolveToolName,
} from "../tools/policy/tool-names.ts";
import { raceWithAbort } from "../util/async/abort.ts";
import { AppError } from "../util/errors.ts";
import type { EventLog } from "../util/event-log.ts";
import type { JsonObject } from "../util/json/values.ts";
import type { Resolution } from "./resolver.ts";

/** A call that is not denied. `decision` holds for exactly this `tool` and these `args`. */
export interface PreparedCall extends ToolDescriptor {
  args: JsonObject;
  decision: PolicyDecision;
  client?: string;
}

let conditionsModule: typeof import("../tools/policy/conditions.ts") | undefined;

/** Stands in for the tool list of an unchecked call that has none. */
function createSingleToolMap(name: string): ToolMap {
  return new Map([[name, { tool: { name }, mirrored: [] }]]);
}

/** Applies the permission rules to one client's calls, and stores its approvals. */
export class CallAuthorizer {
  readonly #role: CallerRole;
  readonly #log: EventLog;
  /** The qualified names approved for the session, for each client of a gateway. */
  readonly #approvedByClient = new Map<string | undefined, Set<string>>();

  constructor(role: CallerRole, log: EventLog) {
    this.#role = role;
    this.#log = log;
  }

  /** Without `evaluateCondition`, rules with a `when` are skipped, and listed in the decision. */
  evaluateTool(
    { entry, serveEntry, config }: Resolution,
    tool: string,
    tools: ToolMap,
    client?: string,
    evaluateCondition?: ConditionEvaluator,
  ): PolicyDecision {
    const input = { tool, tools, role: this.#role, approved: this.#approvedByClient.get(client), evaluateCondition };
    if (serveEntry && serveEntry !== entry) {
      // A shared instance also hides the tools that `serve`'s own entry hides.
      const serveDecision = evaluatePolicy({ ...input, entry: serveEntry, rules: [] });
      if (serveDecision.by === "filter") return serveDecision;
    }
    return evaluatePolicy({ ...input, entry, rules: config.settings.rules });
  }

  /** Whether `prepareCall` needs the server's tool list, to resolve the name or to coerce or validate the arguments. */
  needsToolList(resolution: Resolution, { tool, pairs, unchecked, client }: CallRequest): boolean {
    if (!unchecked || pairs?.length || this.#role.model || tool.startsWith("mcp_")) return true;
    return this.evaluateTool(resolution, tool, createSingleToolMap(tool), client).conditionalRules !== undefined;
  }

  /**
   * Resolves the tool of `request`, coerces and validates its arguments, and evaluates the policy on them. Throws if the
   * call is denied. `tools` may be omitted only if `needsToolList` is false.
   */
  async prepareCall(
    resolution: Resolution,
    request: CallRequest,
    tools = createSingleToolMap(request.tool),
  ): Promise<PreparedCall> {
    const { entry, config } = resolution;
    const { client, pairs } = request;
    const { tool, mirrored } = this.#findTool(resolution, request, tools);
    const qualifiedName = formatQualifiedName(entry.name, tool.name);
    const nameDecision = this.evaluateTool(resolution, tool.name, tools, client);
    this.#assertNotDenied({ tool: qualifiedName, decision: nameDecision }, entry.source);

    const args = pairs?.length ? { ...request.args, ...coerceArguments(pairs, tool.inputSchema) } : request.args;
    const isConditional = nameDecision.conditionalRules !== undefined;
    if (isConditional || !request.unchecked) this.#assertValidArguments(entry.name, tool, args, isConditional);

    const evaluateCondition = await this.#loadConditions(config.settings.rules, entry.name, tool, args);
    const decision = isConditional
      ? this.evaluateTool(resolution, tool.name, tools, client, evaluateCondition)
      : nameDecision;
    this.#assertNotDenied({ tool: qualifiedName, decision, args });
    return { tool, mirrored, args, decision, client };
  }

  /** As `prepareCall`, for a built-in tool, which validates its own arguments. */
  async prepareBuiltInCall({ rules }: Settings, request: Omit<CallRequest, "target">): Promise<PreparedCall> {
    const { args, client } = request;
    const tool = { name: request.tool };
    const evaluateCondition = await this.#loadConditions(rules, BUILT_IN_SERVER, tool, args);
    const approved = this.#approvedByClient.get(client);
    const decision = evaluateBuiltInPolicy(tool.name, rules, { approved, evaluateCondition });
    this.#assertNotDenied({ tool: formatQualifiedName(BUILT_IN_SERVER, tool.name), decision, args });
    return { tool, mirrored: [], args, decision, client };
  }

  /** Resolves if `call` is allowed, or once a person has approved it. Otherwise throws a `refused` error. */
  async authorizeCall(
    server: string,
    call: PreparedCall,
    approve: RequestCallbacks["approve"],
    deadline: Deadline,
  ): Promise<void> {
    const { args, decision } = call;
    const tool = formatQualifiedName(server, call.tool.name);
    const { model } = this.#role;
    const { verdict, by } = decision;
    if (verdict === "allow") {
      if (by === "entry")
        this.#log.write("info", server, `MCP tool auto-approved by config tool=${call.tool.name} coder_mode=${model}`);
      return;
    }
    const approval = approve
      ? await deadline.pauseDuring(
          raceWithAbort(approve({ tool, args, rule: describeDecidingRule(decision) }), deadline.signal),
        )
      : "unanswered";
    if (approval === "unanswered") throw this.#createUnansweredError({ tool, decision, args });
    if (approval === "no")
      throw new CallRefusedError({ tool, decision, args }, "was not approved", "Nothing was sent.");
    if (approval === "session") this.#approvedByClient.getOrInsertComputed(call.client, () => new Set()).add(tool);
  }

  #findTool(resolution: Resolution, request: CallRequest, tools: ToolMap): ToolDescriptor {
    const server = resolution.entry.name;
    const descriptor = tools.get(request.exact ? request.tool : (resolveToolName(request.tool, server, tools) ?? ""));
    if (descriptor) return descriptor;
    const listedNames = [...tools.keys()].filter(
      (name) => this.evaluateTool(resolution, name, tools).verdict !== "deny",
    );
    throw createUnknownToolError(server, request.tool, listedNames);
  }

  /** A condition relies on the types of the arguments, so `isConditional` makes the validation mandatory. */
  #assertValidArguments(server: string, tool: Tool, args: JsonObject, isConditional: boolean): void {
    const { model } = this.#role;
    const error = findSchemaError(tool.inputSchema, args, { allowTypos: model, failClosed: isConditional });
    if (!error) return;
    const hints = [`${error.suggestion}See its arguments: chatcli tools ${server} ${tool.name}`];
    if (!model && !isConditional) hints.push("To send them anyway, pass --no-check.");
    if (!model && isConditional) hints.push('--no-check does not apply, since the tool has a rule with "when".');
    throw new AppError("bad-arguments", `the arguments do not fit ${tool.name}: ${error.problem}`, hints.join("\n"));
  }

  /** Loads CEL only if a rule has a `when`. Throws if one is invalid, whichever tool it is for. */
  async #loadConditions(
    rules: readonly PermissionRule[],
    server: string,
    tool: Tool,
    args: JsonObject,
  ): Promise<ConditionEvaluator | undefined> {
    if (rules.every((rule) => rule.when === undefined)) return undefined;
    conditionsModule ??= await import("../tools/policy/conditions.ts");
    return conditionsModule.createConditionEvaluator(rules, {
      server,
      tool,
      args,
      caller: getCallerKind(this.#role.caller),
    });
  }

  /** `entrySource` is the file to edit if the entry's own tool lists deny the call. */
  #assertNotDenied(call: DecidedCall, entrySource?: string): void {
    const { decision } = call;
    if (decision.verdict !== "deny") return;
    const sources: Partial<Record<PolicyDecision["by"], string>> = { filter: entrySource, trigger: "triggers.json" };
    const hint = `To allow it, change that in ${sources[decision.by] ?? "config.toml"}.`;
    throw new CallRefusedError(call, `is refused by ${describeDecidingRule(decision)}`, hint);
  }

  #createUnansweredError(call: DecidedCall): AppError {
    const { tool, decision } = call;
    const isByRule = decision.by === "rule";
    const cause = describeDecidingRule(isByRule ? decision : { ...decision, rule: "a model's call" });
    const ruleHint = `${this.#role.model ? "Change" : "Pass --yes, or change"} that rule to "allow" in config.toml.`;
    const hint = isByRule ? ruleHint : formatAllowRuleHint(tool);
    return new CallRefusedError(call, `needs approval (${cause}), and no user can be prompted`, hint);
  }
}
