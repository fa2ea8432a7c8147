import { join } from "node:path";
import type { JsonObject } from "../../lib/util/json/values.ts";

/** A third-party server, one call that needs no network or account, and a substring of the expected result. */
export interface RealServer {
  sdk: string;
  entry: { command: string; args: string[]; env?: Record<string, string> };
  tool: string;
  args: JsonObject;
  expected: string;
}

export const NPM_PACKAGES: string[] = [
  "@bytebase/dbhub@2.1.0",
  "@cyanheads/git-mcp-server@2.15.3",
  "@eslint/mcp@0.3.13",
  "@playwright/mcp@0.0.88",
  "chrome-devtools-mcp@1.17.0",
  "kubernetes-mcp-server@0.0.67",
];

export const CONDA_PACKAGES: string[] = ["biomcp=0.8.20", "fastmcp=3.1.0"];

/** The files that the calls read, by name. */
export const INPUT_FILES: Record<string, string> = {
  "eslint.config.mjs": 'export default [{ rules: { "no-debugger": "error" } }];',
  "sample.js": "debugger;",
  "kubeconfig.json": JSON.stringify({
    "current-context": "only",
    clusters: [{ name: "nowhere", cluster: { server: "http://127.0.0.1:1" } }],
    contexts: [{ name: "only", context: { cluster: "nowhere" } }],
  }),
  "words.py":
    "from fastmcp import FastMCP\nmcp = FastMCP()\n@mcp.tool\ndef split(text: str) -> list[str]:\n  return text.split()\n",
};

const PAGE_URL = "data:text/html,<title>Real page</title>";

export function createRealServers(installDirectory: string, chromiumPath: string): Record<string, RealServer> {
  const createNpmEntry = (name: string, ...args: string[]): RealServer["entry"] => ({
    command: join(installDirectory, "node_modules/.bin", name),
    args,
  });
  const createCondaEntry = (name: string, ...args: string[]): RealServer["entry"] => ({
    command: join(installDirectory, "conda/bin", name),
    args,
  });
  return {
    dbhub: {
      sdk: "TypeScript",
      entry: createNpmEntry("dbhub", "--dsn", "sqlite:///:memory:"),
      tool: "execute_sql",
      args: { sql: "select 6 * 7000 as answer" },
      expected: "42000",
    },
    git: {
      sdk: "TypeScript",
      entry: { ...createNpmEntry("git-mcp-server"), env: { MCP_TRANSPORT_TYPE: "stdio" } },
      tool: "git_status",
      args: { path: installDirectory },
      expected: "sample.js",
    },
    eslint: {
      sdk: "TypeScript",
      entry: createNpmEntry("mcp"),
      tool: "lint-files",
      args: { filePaths: [join(installDirectory, "sample.js")] },
      expected: "no-debugger",
    },
    playwright: {
      sdk: "TypeScript",
      entry: createNpmEntry(
        "playwright-mcp",
        "--headless",
        "--isolated",
        "--no-sandbox",
        "--executable-path",
        chromiumPath,
      ),
      tool: "browser_navigate",
      args: { url: PAGE_URL },
      expected: "Page Title: Real page",
    },
    devtools: {
      sdk: "TypeScript 2",
      entry: createNpmEntry(
        "chrome-devtools-mcp",
        "--headless",
        "--isolated",
        "--no-usage-statistics",
        "--chrome-arg=--no-sandbox",
        "-e",
        chromiumPath,
      ),
      tool: "list_pages",
      args: {},
      expected: "about:blank",
    },
    kubernetes: {
      sdk: "Go",
      entry: createNpmEntry("kubernetes-mcp-server", "--kubeconfig", join(installDirectory, "kubeconfig.json")),
      tool: "configuration_view",
      args: {},
      expected: "nowhere",
    },
    biomcp: {
      sdk: "Rust",
      entry: createCondaEntry("biomcp", "serve"),
      tool: "biomcp",
      args: { command: "biomcp list" },
      expected: "variant",
    },
    fastmcp: {
      sdk: "Python",
      entry: createCondaEntry("fastmcp", "run", "words.py", "--no-banner"),
      tool: "split",
      args: { text: "real words" },
      expected: '"words"',
    },
  };
}
