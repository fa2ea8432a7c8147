import type { StateDatabase } from "../../channels/state-database.ts";
import type { Pause } from "../../protocol/channels.ts";

/** A row of `pauses`. An ended pause stays, since messages from its interval may still await evaluation. */
export interface PauseInterval {
  /** Empty for every rule. */
  rule: string;
  since: number;
  until: number | null;
}

/** The interval among `intervals` that pauses `rule` at `time`. */
export function findPause(intervals: PauseInterval[], rule: string, time: number): PauseInterval | undefined {
  return intervals.find(
    (pause) => (pause.rule === "" || pause.rule === rule) && pause.since <= time && time < (pause.until ?? Infinity),
  );
}

/** The pauses of single rules, and of all rules. */
export class PauseStore {
  readonly #database: StateDatabase;

  constructor(database: StateDatabase) {
    this.#database = database;
  }

  /** A pause that starts after `now` shows that the clock was set back, and is in effect already. */
  listIntervals(now: number): PauseInterval[] {
    return this.#database.getRows("SELECT rule, iif(since > ?, 0, since) AS since, until FROM pauses", now);
  }

  listActive(now: number): Pause[] {
    return this.listIntervals(now)
      .filter(({ until }) => now < (until ?? Infinity))
      .map(({ rule, until }) => ({ rule: rule || null, until: until === null ? null : new Date(until).toISOString() }));
  }

  /** Pauses `rule`, or every rule. It replaces the same pause if that is in effect. */
  pause(now: number, rule = "", durationMs?: number): void {
    this.resume(now, rule);
    this.#database.run("INSERT INTO pauses VALUES (?, ?, ?)", rule, now, durationMs ? now + durationMs : null);
  }

  /** Ends the pause of `rule`, or every pause. */
  resume(now: number, rule?: string): void {
    const sql = "UPDATE pauses SET until = ?1 WHERE coalesce(rule = ?2, 1) AND coalesce(until > ?1, 1)";
    this.#database.run(sql, now, rule ?? null);
  }

  /** Deletes the pauses of every other rule. */
  retainRules(names: string[]): void {
    const sql = "DELETE FROM pauses WHERE rule != '' AND rule NOT IN (SELECT value FROM json_each(?))";
    this.#database.run(sql, JSON.stringify(names));
  }

  /** Deletes the pauses that ended before `time`. */
  prune(time: number): void {
    this.#database.run("DELETE FROM pauses WHERE until < ?", time);
  }
}
