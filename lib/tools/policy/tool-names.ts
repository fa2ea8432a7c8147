import { AppError } from "../../util/errors.ts";
import { matchesPattern } from "../../util/text/pattern.ts";
import { findSimilarNames } from "../../util/text/suggest.ts";

const MAX_SUGGESTION_COUNT = 3;

/** Returns the name that permission patterns match. */
export function formatQualifiedName(server: string, tool: string): string {
  return `mcp__${server}__${tool}`;
}

/** Returns the tool that `name` refers to: by its exact name first, then as `mcp__server__tool`, then as `mcp_tool`. */
export function resolveToolName(
  name: string,
  server: string,
  tools: { has(name: string): boolean },
): string | undefined {
  if (tools.has(name)) return name;
  return [formatQualifiedName(server, ""), "mcp_"]
    .filter((prefix) => name.startsWith(prefix))
    .map((prefix) => name.slice(prefix.length))
    .find((bareName) => tools.has(bareName));
}

/** Whether `item`, from a tool list of an entry such as `disabledTools`, matches `tool`. */
export function matchesToolListItem(
  item: string,
  server: string,
  tool: string,
  tools: { has(name: string): boolean },
): boolean {
  if (!item.includes("*")) return resolveToolName(item, server, tools) === tool;
  if (matchesPattern(item, tool)) return true;
  // `item` must spell out a prefix. Otherwise "*search*" would match every tool of a server named "search".
  if (item.startsWith("mcp__")) return matchesPattern(item, formatQualifiedName(server, tool));
  return item.startsWith("mcp_") && matchesPattern(item, `mcp_${tool}`);
}

export function createUnknownToolError(server: string, name: string, visibleNames: string[]): AppError {
  const similarNames = findSimilarNames(name, visibleNames)
    .slice(0, MAX_SUGGESTION_COUNT)
    .map((similarName) => JSON.stringify(similarName));
  const suggestion = similarNames.length > 0 ? `Did you mean ${similarNames.join(" or ")}? ` : "";
  const hint = `${suggestion}List its tools: chatcli tools ${server}`;
  return new AppError("unknown-tool", `server "${server}" has no tool "${name}"`, hint);
}

/** Returns a hint whose lines after the first are a `config.toml` rule that allows `qualifiedName` and no other tool. */
export function formatAllowRuleHint(qualifiedName: string): string {
  // A server chooses its tool names, and a `*` in one would make the rule match other tools.
  if (qualifiedName.includes("*")) return "No rule can allow this tool alone, since its name contains a *.";
  const pattern = JSON.stringify(qualifiedName.toWellFormed()).replace(
    /[^ -~]/gu,
    (character) => `\\U${character.codePointAt(0)?.toString(16).padStart(8, "0")}`,
  );
  return `To allow it, add to config.toml:\n[[permission.rules]]\ndecision = "allow"\npattern = ${pattern}`;
}
