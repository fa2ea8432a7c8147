import type { Tool } from "../../lib/protocol/mcp.ts";
import type { PolicyDecision } from "../../lib/protocol/policy.ts";
import { describeDecidingRule } from "../../lib/tools/policy/evaluate.ts";
import { toText } from "../../lib/util/json/values.ts";
import { toSingleLine } from "../../lib/util/text/display.ts";
import { type Cell, type RenderStyle, renderTable } from "../ui/table.ts";

export interface ListedTool {
  server: string;
  tool: Tool;
  /** The policy decision for a model's call. */
  decision: PolicyDecision;
}

/** Describes a decision with its deciding rule, and then the conditional rules that can override it. */
export function describeDecision(decision: PolicyDecision): string {
  const { verdict, by, rule, conditionalRules } = decision;
  if (conditionalRules) {
    const otherwise = describeDecision({ ...decision, conditionalRules: undefined });
    return `${conditionalRules.join("; ")}; otherwise ${otherwise}`;
  }
  if (by === "rule") return describeDecidingRule(decision);
  return by === "default" ? describeDecidingRule({ ...decision, rule: verdict }) : `${verdict} by ${rule}`;
}

/** Returns the prefix for a tool whose decision is not the default. */
function formatDecisionMark({ verdict, by, conditionalRules }: PolicyDecision): string {
  if (conditionalRules) return "[conditional] ";
  return by === "default" ? "" : `[${verdict}] `;
}

function getSummaryLine({ description, title }: Tool): string {
  const text = toText(description ?? title).trim();
  return text.split("\n")[0] ?? "";
}

/** The fraction of a terminal's width that is reserved for descriptions. */
const DESCRIPTION_WIDTH_RATIO = 0.58;

/** In a pipe, each tool is one whole row with the same columns. */
function renderRows(tools: ListedTool[], showsServer: boolean, style: RenderStyle): string[] {
  const rows = tools.map(({ server, tool, decision }) => [
    ...(showsServer ? [server] : []),
    tool.name,
    describeDecision(decision),
    getSummaryLine(tool),
  ]);
  return renderTable(rows, style, [...(showsServer ? ["SERVER"] : []), "TOOL", "FOR MODELS", "DESCRIPTION"]);
}

/**
 * A list of tools: one server's, all servers', or the matches of a search. To save width on a terminal, each
 * server is a heading, and a tool is marked only if its decision is not the default.
 */
export function renderTools(tools: ListedTool[], showsServer: boolean, style: RenderStyle, isRanked = false): string[] {
  const { colorize, width } = style;
  if (width === undefined) return renderRows(tools, showsServer, style);
  const formatRow = ({ server, tool, decision }: ListedTool): Cell[] => [
    { text: showsServer && isRanked ? `${server} ${tool.name}` : tool.name, color: "bold" },
    `${formatDecisionMark(decision)}${getSummaryLine(tool)}`,
  ];
  const renderGroup = (groupTools: ListedTool[]): string[] =>
    renderTable(groupTools.map(formatRow), style, undefined, Math.floor(width * DESCRIPTION_WIDTH_RATIO));
  if (!showsServer || isRanked) return renderGroup(tools);
  const groups = [...Map.groupBy(tools, ({ server }) => server)];
  return groups
    .flatMap(([server, groupTools]) => ["", colorize("green", `${toSingleLine(server)}:`), ...renderGroup(groupTools)])
    .slice(1);
}
