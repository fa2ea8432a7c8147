import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Tool } from "../../lib/protocol/mcp.ts";

/** LiveMCPBench's catalog of 527 tools. It is not in this repository, and tests that need it are skipped without it. */
const CATALOG_DIRECTORY = join(import.meta.dirname, "../../../shared/tool-search");
const readCatalogFile = (name: string) =>
  existsSync(join(CATALOG_DIRECTORY, name)) ? JSON.parse(readFileSync(join(CATALOG_DIRECTORY, name), "utf8")) : [];

export const CATALOG_TOOLS: (Tool & { server: string })[] = readCatalogFile("tools.json");
export const CATALOG_TASKS: { steps: string[]; tools: string[] }[] = readCatalogFile("tasks.json");
