import { computeDigest } from "../util/text/digest.ts";
import type { ServerTool } from "./policy/evaluate.ts";
import { formatQualifiedName } from "./policy/tool-names.ts";

export type NameStyle = "long" | "short";

/** Model APIs allow 64 characters, and an agent adds a prefix of its own. */
const MAX_NAME_LENGTH = 50;
const HASH_LENGTH = 8;
const MIN_SERVER_PART_LENGTH = 10;

/** Replaces each character that model APIs refuse in a tool name with `_`. */
export function sanitizeToolName(name: string): string {
  return name.replace(/[^\w-]/g, "_");
}

function formatShortName({ tool }: ServerTool): string {
  return sanitizeToolName(`mcp_${tool}`);
}

function formatLongName({ server, tool }: ServerTool): string {
  return sanitizeToolName(formatQualifiedName(server, tool));
}

/** Returns a name that is unique to `server` and `tool`. The server's part is truncated before the tool's. */
function formatHashedName({ server, tool }: ServerTool): string {
  const hash = computeDigest(`${server}\0${tool}`).slice(0, HASH_LENGTH);
  const availableLength = MAX_NAME_LENGTH - formatQualifiedName("", "_").length - HASH_LENGTH;
  const serverPart = sanitizeToolName(server).slice(0, Math.max(MIN_SERVER_PART_LENGTH, availableLength - tool.length));
  const toolPart = sanitizeToolName(tool).slice(0, availableLength - serverPart.length);
  return formatQualifiedName(serverPart, `${toolPart}_${hash}`);
}

/** The names that one session shows a model. A name is never reassigned, so a stale list cannot misroute a call. */
export class ToolNameMap {
  readonly #targetsByName = new Map<string, ServerTool>();
  readonly #formatters: ((target: ServerTool) => string)[];

  constructor(style: NameStyle) {
    this.#formatters = style === "short" ? [formatShortName, formatLongName] : [formatLongName];
  }

  /** Gives each target the first format of its name that collides with no other, or else a hashed name. */
  assignNames(targets: ServerTool[]): string[] {
    const names = new Map<ServerTool, string>();
    for (const formatName of this.#formatters) {
      const unnamed = targets.filter((target) => !names.has(target));
      for (const [name, [target, collision]] of Map.groupBy(unnamed, formatName)) {
        if (!target || collision || name.length > MAX_NAME_LENGTH) continue;
        const owner = this.#targetsByName.getOrInsert(name, target);
        if (owner.server === target.server && owner.tool === target.tool) names.set(target, name);
      }
    }
    return targets.map((target) => {
      const name = names.get(target) ?? formatHashedName(target);
      this.#targetsByName.set(name, target);
      return name;
    });
  }

  resolveName(name: string): ServerTool | undefined {
    return this.#targetsByName.get(name);
  }
}
