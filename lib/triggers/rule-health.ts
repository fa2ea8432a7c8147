import { expandVariables } from "../config/resolve/variables.ts";
import type { HealthIssue } from "../util/health.ts";
import { getAgentConfigError } from "./actions/agent.ts";
import type { TriggerContext } from "./context.ts";
import type { FiringQueue } from "./firing-queue.ts";
import { listAbsentFieldWarnings } from "./rules/match.ts";
import type { Rule } from "./rules/rule.ts";
import { findPause } from "./store/pause-store.ts";

/** The configuration error that prevents `rule` from running, if any. */
function findConfigProblem({ owner, getConfig }: TriggerContext, rule: Rule): string | undefined {
  const agentError = rule.action ? undefined : getAgentConfigError(getConfig(), rule);
  if (agentError) return `${agentError.message}. ${agentError.hint}`;
  const { url = "", headers = {} } = rule.action?.post ?? {};
  const template = [url, ...Object.values(headers)].join(" ");
  const [unsetName] = expandVariables(template, (name) => owner.env[name] || undefined, "never").unset;
  return unsetName && `the variable ${unsetName} is not set`;
}

/** A problem for each rule whose next firing would not take effect, one if the queue is full, and the rules' warnings. */
export function listRuleIssues(context: TriggerContext, queue: FiringQueue): HealthIssue[] {
  const retryReasons = new Map(queue.firings.listRetrying().map(({ rule, reason }) => [rule, reason]));
  const pauses = queue.pauses.listIntervals(Date.now());
  const messages: string[] = [];
  for (const rule of queue.rules?.values() ?? []) {
    if (rule.mode === "notify" || !rule.isEnabled || findPause(pauses, rule.name, Date.now())) continue;
    const reason =
      findConfigProblem(context, rule) ?? retryReasons.get(rule.name) ?? queue.limiter.getLimitReason(rule, Date.now());
    if (reason) messages.push(`rule "${rule.name}" cannot run: ${reason}`);
  }
  if (queue.isFull) messages.push("evaluation waits, since the queue has 1,000,000 firings or 1 GiB of their messages");
  const warnings = listAbsentFieldWarnings(queue.rules?.values() ?? []);
  return [
    ...messages.map((message): HealthIssue => ({ severity: "problem", source: "triggers", message })),
    ...warnings.map((message): HealthIssue => ({ severity: "warning", source: "triggers", message })),
  ];
}
