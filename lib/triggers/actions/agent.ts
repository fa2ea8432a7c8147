import type { Config } from "../../config/config.ts";
import type { AgentSettings } from "../../config/file/settings.ts";
import type { ClientContext } from "../../protocol/api.ts";
import { resolveGrants, type ServerTool } from "../../tools/policy/evaluate.ts";
import { raceWithAbort } from "../../util/async/abort.ts";
import { AppError, withDelivery } from "../../util/errors.ts";
import type { Rule } from "../rules/rule.ts";
import type { RunContext } from "./action.ts";

/** The reason that no agent can run, if any. A rule's `command` counts as an agent. */
export function getAgentConfigError({ settings: { agent, error } }: Config, rule?: Rule): AppError | undefined {
  if (error || agent.model || agent.command || rule?.raw.command) return error;
  return new AppError("config", "no agent is configured", "Set model or command under [agent] in config.toml.");
}

export function createTokenExpiredError(): AppError {
  return new AppError(
    "refused",
    "the token in CHATCLI_SCOPE has expired, or is not from this serve",
    "A token works only while its trigger run lasts.",
  );
}

function listGrants({ context, rule }: RunContext): ServerTool[] | undefined {
  if (!rule?.tools.length) return undefined;
  const { grants, warnings } = resolveGrants(rule.tools, context.getVisibleTools());
  for (const warning of warnings) context.log.write("warn", rule.name, warning);
  return grants;
}

async function runModel(
  prompt: string,
  agent: AgentSettings,
  client: ClientContext,
  runContext: RunContext,
): Promise<void> {
  const [{ runAgentLoop }, { ModelClient }, { ToolCatalog }] = await Promise.all([
    import("../../agent/loop.ts"),
    import("../../agent/model-client.ts"),
    import("../../tools/catalog.ts"),
  ]);
  const { context, signal, onText } = runContext;
  const model = new ModelClient(agent, context.owner.env);
  const api = context.openApi(client);
  const callbacks = { signal };
  const { getConfig } = context;
  const tools = new ToolCatalog({ api, getConfig, callbacks, nameStyle: "long", listTimeoutMs: 5000 });
  const run = runAgentLoop({ model, tools, callbacks, prompt, maxTurns: agent.max_turns, onText });
  await run.finally(() => api.close());
}

/** Runs the agent on `prompt`, confined to its rule's tools. */
export async function runAgent(prompt: string, runContext: RunContext): Promise<void> {
  const { context, caller, rule, signal, agentScopes, onText, onCall } = runContext;
  const { owner, children } = context;
  const configError = getAgentConfigError(context.getConfig(), rule);
  if (configError) throw configError;
  const { agent } = context.getConfig().settings;
  const { command = agent.command, cwd = agent.cwd, pass_env = agent.pass_env } = rule?.raw ?? {};
  await raceWithAbort(context.waitForStarts(), signal);
  const expiry = new AbortController();
  const role = { caller, model: true, granted: listGrants(runContext) };
  let hasCalledTool = false;
  const recordCall: RunContext["onCall"] = (tool, outcome) => {
    hasCalledTool = true;
    onCall(tool, outcome);
  };
  const client: ClientContext = { caller: owner, shared: true, role, expiry: expiry.signal, onCall: recordCall };
  const token = crypto.randomUUID();
  agentScopes.set(token, client);
  try {
    if (!command) return await runModel(prompt, agent, client, runContext);
    const { runCommandAgent } = await import("../../agent/command-agent.ts");
    const settings = { ...agent, command, cwd, pass_env };
    await runCommandAgent({ settings, owner, input: prompt, token, children, signal, onText });
  } catch (error) {
    // An error may say that the model's last request was not sent, although the run has had effects.
    throw hasCalledTool ? withDelivery(error, "unknown") : error;
  } finally {
    agentScopes.delete(token);
    expiry.abort(createTokenExpiredError());
  }
}
