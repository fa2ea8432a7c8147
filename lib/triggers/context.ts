import type { Config } from "../config/config.ts";
import type { ClientContext, ServerApi } from "../protocol/api.ts";
import type { EventLog } from "../util/event-log.ts";
import type { HealthRegistry } from "../util/health.ts";
import type { Caller } from "../util/process/caller.ts";
import type { ChildRegistry } from "../util/process/process-tree.ts";

/** The dependencies that `serve` provides to its triggers. */
export interface TriggerContext {
  /** The caller that started `serve`. */
  owner: Caller;
  /** `serve --listen`. */
  listen?: string;
  log: EventLog;
  children: ChildRegistry;
  health: HealthRegistry;
  getConfig(): Config;
  /** Resolves when each server that is starting has connected or failed. */
  waitForStarts(): Promise<void>;
  /** Each server's visible tools, as last listed. */
  getVisibleTools(): Map<string, Set<string>>;
  /** Redacts all of a server's known secrets, for errors and an action's output. */
  redactSecrets(server: string, text: string): string;
  /** Redacts only a server's credentials, for data that rules act on. JSON stays valid. */
  redactCredentials(server: string, text: string): string;
  openApi(client: ClientContext): ServerApi;
}
