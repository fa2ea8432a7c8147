/** A problem fails `status --check`. A warning only shows in `status`. */
export type HealthSeverity = "problem" | "warning";

export interface HealthIssue {
  severity: HealthSeverity;
  /** The server, source, rule or component under whose name the issue is logged. */
  source: string;
  message: string;
  hint?: string;
}

export interface HealthReport {
  problems: string[];
  warnings: string[];
}

interface HealthLogger {
  write(level: "warn" | "error", source: string, message: string, hint?: string): void;
}

/** The current problems and warnings of one process, which `status` reports. */
export class HealthRegistry {
  readonly #logger?: HealthLogger;
  readonly #issues = new Map<string, HealthIssue>();
  readonly #checks: (() => HealthIssue[])[] = [];

  constructor(logger?: HealthLogger) {
    this.#logger = logger;
  }

  /** Records `issue` until `clearIssue(key)`, and logs it unless `key` already has the same message. */
  reportIssue(key: string, issue: HealthIssue): void {
    if (this.#issues.get(key)?.message !== issue.message) this.#logIssue(issue);
    this.#issues.set(key, issue);
  }

  /** Like `reportIssue`, for a message that changes with each occurrence: only the first one is logged. */
  reportRecurringIssue(key: string, issue: HealthIssue): void {
    if (!this.#issues.has(key)) this.#logIssue(issue);
    this.#issues.set(key, issue);
  }

  /** Returns whether `key` had an issue. */
  clearIssue(key: string): boolean {
    return this.#issues.delete(key);
  }

  /** Registers issues that are derived from other state. `listIssues` runs for each report, and nothing is logged. */
  addCheck(listIssues: () => HealthIssue[]): void {
    this.#checks.push(listIssues);
  }

  getReport(): HealthReport {
    const issues = [...this.#issues.values(), ...this.#checks.flatMap((listIssues) => listIssues())];
    const formatIssues = (severity: HealthSeverity): string[] =>
      issues
        .filter((issue) => issue.severity === severity)
        .map(({ message, hint }) => (hint ? `${message}. ${hint}` : message));
    return { problems: formatIssues("problem"), warnings: formatIssues("warning") };
  }

  #logIssue({ severity, source, message, hint }: HealthIssue): void {
    this.#logger?.write(severity === "problem" ? "error" : "warn", source, message, hint);
  }
}
