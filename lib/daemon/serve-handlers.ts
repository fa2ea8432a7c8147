import type { InstanceReconciler } from "../instances/reconciler.ts";
import { ServerService, type ServiceDependencies } from "../instances/server-service.ts";
import type { ClientContext, RequestCallbacks } from "../protocol/api.ts";
import type { ApiHandlers } from "../protocol/backend.ts";
import type { ActiveRules, Firing, FiringSelection, RetryResult } from "../protocol/channels.ts";
import type { DaemonApi } from "../protocol/routes.ts";
import { createTokenExpiredError, getAgentConfigError } from "../triggers/actions/agent.ts";
import { getActivity } from "../triggers/activity.ts";
import type { TriggerContext } from "../triggers/context.ts";
import { describeRule } from "../triggers/rules/rule.ts";
import type { TriggerService } from "../triggers/trigger-service.ts";
import { raceWithAbort } from "../util/async/abort.ts";
import { type ChannelWriters, commitChange, createChannelApi } from "./channel-api.ts";

/** The components of a running `serve`. */
export interface ServeComponents extends ChannelWriters {
  context: TriggerContext;
  dependencies: ServiceDependencies;
  servers: InstanceReconciler;
  triggers: TriggerService;
}

async function syncTriggers({ triggers, queue, context }: ServeComponents, shouldReload = false): Promise<ActiveRules> {
  if (shouldReload) await triggers.reloadRules();
  else await triggers.waitForEvaluation();
  const { problems, warnings } = context.health.getReport();
  return { rules: [...(queue.rules?.values() ?? [])].map(describeRule), warnings: [...problems, ...warnings] };
}

async function runMessage(components: ServeComponents, seq: number, callbacks: RequestCallbacks): Promise<Firing> {
  const { store, queue, triggers, context } = components;
  const message = store.getMessage(seq);
  const configError = getAgentConfigError(context.getConfig());
  if (configError) throw configError;
  const { id } = await commitChange(queue, callbacks, () => queue.addFiring(undefined, message));
  try {
    await raceWithAbort(triggers.waitForEnd(id), callbacks.signal);
  } catch (error) {
    queue.runTransaction(() => queue.withdrawFiring(id));
    throw error;
  }
  return queue.firings.getFiring(id);
}

async function retryFirings(
  { queue, triggers }: ServeComponents,
  { ids, rule }: FiringSelection,
  callbacks: RequestCallbacks,
): Promise<RetryResult> {
  await triggers.waitForEvaluation();
  if (ids) {
    await commitChange(queue, callbacks, () => {
      for (const id of ids) queue.retryFiring(id);
    });
    return { retried: ids, notRetried: [] };
  }
  const result: RetryResult = { retried: [], notRetried: [] };
  for (let afterId: number | undefined = 0; afterId !== undefined;) {
    const startId: number = afterId;
    const batch = await commitChange(queue, callbacks, () => queue.retryDeadLetters(startId, rule));
    result.retried.push(...batch.retried);
    result.notRetried.push(...batch.notRetried);
    afterId = batch.lastId;
  }
  return result;
}

/** The API for an agent's token: only the tools of its rule, called as a model. */
function createScopedHandlers({ dependencies, triggers }: ServeComponents, token: string): ApiHandlers {
  const client = triggers.scheduler.agentScopes.get(token);
  if (!client) throw createTokenExpiredError();
  const service = new ServerService(dependencies, client);
  const handlers: ApiHandlers = {
    listServers: () => service.listServers(),
    listTools: (request, callbacks) => service.listTools(request, callbacks),
    callTool: (request, callbacks) => service.callTool(request, callbacks),
    close: () => service.close(),
  };
  service.onChange = () => handlers.onChange?.();
  return handlers;
}

/** The API that `serve` offers to one client. */
export function createServeHandlers(components: ServeComponents, client: ClientContext): ApiHandlers {
  const token = client.caller.env.CHATCLI_SCOPE;
  if (token !== undefined) return createScopedHandlers(components, token);
  return Object.assign(new ServerService(components.dependencies, client), createChannelApi(components), {
    getActivity: async () => ({ pid: process.pid, ...getActivity(components.store) }),
    reloadConfig: () => components.servers.reload(),
    syncTriggers: ({ reload }) => syncTriggers(components, reload),
    runMessage: ({ seq }, callbacks) => runMessage(components, seq, callbacks),
    retry: (selection, callbacks) => retryFirings(components, selection, callbacks),
  } satisfies Partial<DaemonApi>);
}
