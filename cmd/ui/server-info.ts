import type { ServerDescription } from "../../lib/protocol/mcp.ts";
import { isObject, toText } from "../../lib/util/json/values.ts";
import { hardWrapText, toSingleLine } from "../../lib/util/text/display.ts";
import type { RenderStyle } from "./table.ts";

const LABEL_WIDTH = 14;

/** For example, `resources (subscribe, listChanged)`. */
function formatCapability([name, features]: [string, unknown]): string {
  const enabledFeatures = Object.entries(isObject(features) ? features : {}).flatMap(([key, value]) =>
    value ? key : [],
  );
  return enabledFeatures.length > 0 ? `${name} (${enabledFeatures.join(", ")})` : name;
}

export function renderServerInfo(
  description: ServerDescription,
  protocol: string | null,
  { colorize, width = 80 }: RenderStyle,
): string[] {
  const rows = {
    Version: toSingleLine(`${toText(description.serverInfo?.name)} ${toText(description.serverInfo?.version)}`),
    Protocol: protocol,
    Capabilities: Object.entries(description.capabilities).map(formatCapability).join(", "),
    Events: description.events.join(", "),
    Instructions: toText(description.instructions ?? "").trim(),
  };
  const lines = Object.entries(rows).flatMap(([label, text]) =>
    hardWrapText(text || "none", width - LABEL_WIDTH).map((line, index) =>
      (colorize("dim", (index === 0 ? label : "").padEnd(LABEL_WIDTH)) + line).trimEnd(),
    ),
  );
  return ["", ...lines];
}
