export interface CallerRole {
  /** `call`, `gateway`, `ask`, `trigger:<rule>` or `poll:<source>`. */
  caller: string;
  /** Whether a model chose the call, rather than a person. */
  model: boolean;
  yolo?: boolean;
  /** A trigger's `tools`: these are allowed, and nothing else is. */
  granted?: readonly { server: string; tool: string }[];
}

export interface PolicyDecision {
  verdict: "allow" | "ask" | "deny";
  by: "filter" | "rule" | "trigger" | "session" | "entry" | "yolo" | "built-in" | "default";
  /** Describes the deciding rule. It never contains an argument value, so it may be logged. */
  rule: string;
  /** The evaluation error of a condition that affected the decision. It may contain argument values. */
  conditionError?: string;
  /** Set when tools are listed: the rules with a `when` that override this decision for some calls. */
  conditionalRules?: string[];
}
