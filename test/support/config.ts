import { join } from "node:path";
import { TestEnvironment } from "./test-environment.ts";

export const CONFIG_FORMATS = ["array", "object"];

/** Converts `servers` to one of CONFIG_FORMATS. In the array format, `enabled` defaults to true. */
export const convertToFormat = (format, servers) =>
  format === "object" ? servers : Object.entries(servers).map(([name, entry]) => ({ name, enabled: true, ...entry }));

export const getUserConfigPath = (testEnv) => join(testEnv.home, "mcp_servers.json");

export const readSavedServers = (testEnv, file = getUserConfigPath(testEnv)) =>
  JSON.parse(testEnv.read(file)).mcpServers;

/** Returns the output of `config list`, keyed by server name. */
export const listConfiguredServers = async (testEnv, options) =>
  Object.fromEntries((await testEnv.runJson("config list", options)).map((server) => [server.name, server]));

export const listToolNames = async (testEnv, server) =>
  (await testEnv.runJson(["tools", server])).map((tool) => tool.name);

/** Creates an environment whose working directory is a git checkout with `mcpServers` in its `.mcp.json`. */
export function createProjectEnvironment(mcpServers, userServers) {
  const testEnv = new TestEnvironment(userServers);
  testEnv.write(".git/HEAD", "");
  testEnv.write(".mcp.json", { mcpServers });
  return testEnv;
}
