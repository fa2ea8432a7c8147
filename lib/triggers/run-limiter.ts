import { formatCount } from "../util/text/words.ts";
import type { Rule } from "./rules/rule.ts";
import type { FiringStore } from "./store/firing-store.ts";

const HOUR_MS = 3_600_000;
const DEFAULT_RUNS_PER_HOUR = { post: 10_000, otherAction: 1000, agent: 30 };

/** Enforces `maxRunsPerHour` over a sliding hour. The times are a cache of the `startedAt` column. */
export class RunLimiter {
  /** `[agent] max_runs_per_hour` in config.toml. */
  getAgentLimit: () => number | undefined = () => undefined;
  readonly #firings: FiringStore;
  /** By rule, in ascending order. Up to half of them may have expired. */
  readonly #startTimes = new Map<string, number[]>();

  constructor(firings: FiringStore) {
    this.#firings = firings;
  }

  #getLimit({ raw, action }: Rule): number {
    if (raw.maxRunsPerHour) return raw.maxRunsPerHour;
    if (!action) return this.getAgentLimit() ?? DEFAULT_RUNS_PER_HOUR.agent;
    return action.post ? DEFAULT_RUNS_PER_HOUR.post : DEFAULT_RUNS_PER_HOUR.otherAction;
  }

  /** Describes the hourly limit of `rule`, if it is reached at `now`. */
  getLimitReason(rule: Rule, now: number): string | undefined {
    const since = now - HOUR_MS;
    const times = this.#startTimes.getOrInsertComputed(rule.name, (name) => this.#firings.listStartTimes(name, since));
    const middleIndex = Math.floor(times.length / 2);
    if ((times[middleIndex] ?? Infinity) <= since) times.splice(0, middleIndex + 1);
    const limit = this.#getLimit(rule);
    if ((times.at(-limit) ?? since) <= since) return undefined;
    const setting = rule.action || rule.raw.maxRunsPerHour ? "maxRunsPerHour" : "[agent] max_runs_per_hour";
    return `the rule has run ${formatCount(limit, "time")} in the last hour (${setting})`;
  }

  /** Call it after `getLimitReason`, which has loaded the earlier runs. */
  recordRun({ name }: Rule, now: number): void {
    this.#startTimes.get(name)?.push(now);
  }

  reset(): void {
    this.#startTimes.clear();
  }
}
