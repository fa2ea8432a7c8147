import type { StateDatabase } from "../../channels/state-database.ts";
import type { Threshold } from "../rules/rule.ts";

/** A row of `rule_groups`: the timer of one group of an `absentFor` rule. */
export interface GroupState {
  /** The value of `groupBy`, or empty. */
  name: string;
  /** The time of the last match, or at which the rule was first loaded. */
  lastSeen: number;
  /** 0 until the first match, and then 1. */
  count: number;
}

/** A row of `threshold_matches`. */
interface ThresholdMatch {
  id: number;
  time: number;
}

/**
 * The state of `threshold` and `absentFor` for each group. A `scope` is a rule's `groupScope`.
 *
 * Rows are stored in the order of arrival, and the index by group name is in memory. With that index on disk, each
 * message would dirty several pages of its own once there are thousands of groups.
 */
export class GroupStore {
  readonly #database: StateDatabase;
  /** By scope and name, the id in `rule_groups`. Each scope is loaded on first use. */
  readonly #timerIds = new Map<string, Map<string, number>>();
  /** By scope and name, the matches in ascending order of time. Each scope is loaded on first use. */
  readonly #matches = new Map<string, Map<string, ThresholdMatch[]>>();

  constructor(database: StateDatabase) {
    this.#database = database;
  }

  /** Call it after a rollback, since the index may then refer to rows that do not exist. */
  clearIndex(): void {
    this.#timerIds.clear();
    this.#matches.clear();
  }

  #getTimerIds(scope: string): Map<string, number> {
    return this.#timerIds.getOrInsertComputed(scope, () => {
      const sql = "SELECT id, name FROM rule_groups WHERE scope = ?";
      return new Map(
        this.#database.getRows<{ id: number; name: string }>(sql, scope).map(({ id, name }) => [name, id]),
      );
    });
  }

  #getMatches(scope: string): Map<string, ThresholdMatch[]> {
    return this.#matches.getOrInsertComputed(scope, () => {
      const sql = "SELECT id, name, time FROM threshold_matches WHERE scope = ? ORDER BY time";
      return Map.groupBy(this.#database.getRows<ThresholdMatch & { name: string }>(sql, scope), ({ name }) => name);
    });
  }

  #deleteMatches(matches: ThresholdMatch[]): void {
    for (const { id } of matches) this.#database.run("DELETE FROM threshold_matches WHERE id = ?", id);
  }

  /** Deletes the state of every other scope. */
  retainScopes(scopes: string[]): void {
    for (const table of ["rule_groups", "threshold_matches"])
      this.#database.run(
        `DELETE FROM ${table} WHERE scope NOT IN (SELECT value FROM json_each(?))`,
        JSON.stringify(scopes),
      );
    this.clearIndex();
  }

  /** Counts a match. Returns true if it completes `threshold`, and the group then counts from zero. */
  countMatch(scope: string, name: string, time: number, { count, withinMs }: Threshold): boolean {
    const groups = this.#getMatches(scope);
    const matches = groups.getOrInsert(name, []);
    const firstLiveIndex = matches.findIndex((match) => match.time >= time - withinMs);
    this.#deleteMatches(matches.splice(0, firstLiveIndex < 0 ? matches.length : firstLiveIndex));
    if (matches.length + 1 >= count) {
      this.#deleteMatches(matches);
      groups.delete(name);
      return true;
    }
    const id = this.#database.run("INSERT INTO threshold_matches VALUES (NULL, ?, ?, ?)", scope, name, time).lastRowId;
    matches.splice(matches.findLastIndex((match) => match.time <= time) + 1, 0, { id, time });
    return false;
  }

  /** Deletes the groups of a `threshold` rule that have had no match since `time`. */
  pruneIdleGroups(scope: string, time: number): void {
    const groups = this.#getMatches(scope);
    for (const [name, matches] of groups) {
      if (matches.some((match) => match.time >= time)) continue;
      this.#deleteMatches(matches);
      groups.delete(name);
    }
  }

  #insertTimer(scope: string, { name, lastSeen, count }: GroupState): void {
    const sql = "INSERT INTO rule_groups VALUES (NULL, ?, ?, ?, ?)";
    this.#getTimerIds(scope).set(name, this.#database.run(sql, scope, name, lastSeen, count).lastRowId);
  }

  /** Starts the timer of an `absentFor` rule that has no `groupBy`, unless the rule was loaded before. */
  armOnce(scope: string, time: number): void {
    if (!this.#getTimerIds(scope).has("")) this.#insertTimer(scope, { name: "", lastSeen: time, count: 0 });
  }

  recordPresence(scope: string, name: string, time: number): void {
    const id = this.#getTimerIds(scope).get(name);
    const sql = "UPDATE rule_groups SET lastSeen = max(coalesce(lastSeen, 0), ?), count = 1 WHERE id = ?";
    if (id === undefined) this.#insertTimer(scope, { name, lastSeen: time, count: 1 });
    else this.#database.run(sql, time, id);
  }

  hasMatchedAfter(scope: string, name: string, time: number): boolean {
    const sql = "SELECT 1 FROM rule_groups WHERE id = ? AND lastSeen > ? AND count > 0";
    return this.#database.getRow(sql, this.#getTimerIds(scope).get(name) ?? null, time) !== undefined;
  }

  /** Stops the timer of a group whose absence has fired. */
  disarm(scope: string, name: string): void {
    const timerIds = this.#getTimerIds(scope);
    // The unnamed group keeps its row, so that `armOnce` leaves it disarmed.
    const statement = name ? "DELETE FROM rule_groups" : "UPDATE rule_groups SET lastSeen = NULL";
    this.#database.run(`${statement} WHERE id = ?`, timerIds.get(name) ?? null);
    if (name) timerIds.delete(name);
  }

  /** The armed groups that were last seen at or before `time`, longest absent first. */
  listUnseenSince(scope: string, time: number, limit: number): GroupState[] {
    const sql = "SELECT name, lastSeen, count FROM rule_groups WHERE scope = ? AND lastSeen <= ? ORDER BY 2 LIMIT ?";
    return this.#database.getRows(sql, scope, time, limit);
  }

  hasGroups(): boolean {
    const sql = "SELECT 1 FROM rule_groups UNION ALL SELECT 1 FROM threshold_matches LIMIT 1";
    return this.#database.getRow(sql) !== undefined;
  }

  countGroups(scope: string): number {
    return this.#getTimerIds(scope).size + this.#getMatches(scope).size;
  }
}
