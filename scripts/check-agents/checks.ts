// Run by check-agents.ts, in a network namespace. Its arguments are the agents' PATH, and the checks to run.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ChannelStore } from "../../lib/channels/channel-store.ts";
import { getErrorMessage } from "../../lib/util/errors.ts";
import { PROJECT_ROOT } from "../build/compile.ts";
import { AGENTS, type Agent, createAgentEnv } from "./agents.ts";
import { AgentHome } from "./home.ts";
import { type ModelRequest, startScriptedModel } from "./model.ts";

const [agentPath = "", ...selectors] = process.argv.slice(2);
const SECRET = "made-up-secret";
const TIMEOUT_MS = 90_000;

interface Scenario {
  home: AgentHome;
  modelUrl: string;
  /** The JSON of every request that the model has received. */
  requestBodies: string[];
  /** The last request that offered the gateway's tools, or else the last one. */
  getLastRequest(): ModelRequest;
  /** The names of the calls that reached the server. */
  getServerCalls(): string[];
}

function createServerEntry(startupSeconds: number): object {
  const args = [join(import.meta.dirname, "server.ts"), String(startupSeconds)];
  return { command: process.execPath, args, env: { TOKEN: "${OPS_TOKEN}" } };
}

function formatDenyRules(...tools: string[]): string {
  return tools.map((tool) => `[[permission.rules]]\ndecision = "deny"\npattern = "${tool}"\n`).join("");
}

async function waitUntil<T>(description: string, getValue: () => T): Promise<NonNullable<T>> {
  for (const deadline = Date.now() + TIMEOUT_MS; Date.now() < deadline; await Bun.sleep(200)) {
    const value = getValue();
    if (value) return value;
  }
  throw new Error(`timed out after ${TIMEOUT_MS} ms waiting for ${description}`);
}

/** Creates a home, and a model that calls each of `tools` of server "ops" in turn, whether or not it is offered. */
function startScenario(cleanup: DisposableStack, tools: string[], onBeforeCall?: (tool: string) => void): Scenario {
  let lastRequest: ModelRequest = { tools: [], results: [] };
  const requestBodies: string[] = [];
  const model = startScriptedModel(
    (request) => {
      const offeredName = request.tools.find((name) => name.endsWith("ops__whoami"));
      const nextTool = tools[request.results.length];
      if (offeredName || lastRequest.tools.length === 0) lastRequest = request;
      if (!offeredName || !nextTool) return { text: request.results.join("\n") || "No tool." };
      onBeforeCall?.(nextTool);
      return { tool: offeredName.replace("whoami", nextTool) };
    },
    (json) => requestBodies.push(json),
  );
  cleanup.defer(() => model.stop(true));
  const modelUrl = model.url.origin;
  const home = cleanup.use(new AgentHome({ ...createAgentEnv(modelUrl), PATH: agentPath, OPS_TOKEN: SECRET }));
  home.writeServers({ ops: createServerEntry(0) });
  const getServerCalls = (): string[] => home.readFile("calls")?.trim().split("\n") ?? [];
  return { home, modelUrl, requestBodies, getServerCalls, getLastRequest: () => lastRequest };
}

function connectAgent(name: string, agent: Agent, { home, modelUrl }: Scenario): void {
  agent.writeSettings(home, modelUrl, home.runCli("gateway", "setup", name));
  // Otherwise the agent might reach a server that was started with this script's own variables.
  home.runCli("stop", "--all");
}

async function runHeadlessTurn(command: string[], { cwd, env }: AgentHome): Promise<void> {
  const child = Bun.spawn(command, { cwd, env, stdout: "ignore", stderr: "pipe", timeout: TIMEOUT_MS });
  const stderr = await child.stderr.text();
  assert.equal(await child.exited, 0, `${command[0]} failed: ${stderr}`);
}

async function checkHeadlessSession(name: string, agent: Agent): Promise<void> {
  using cleanup = new DisposableStack();
  const scenario = startScenario(cleanup, ["whoami", "wipe", "late"], (tool) => {
    if (tool === "late") home.writeFile(".chatcli/config.toml", formatDenyRules("wipe", "late"));
  });
  const { home } = scenario;
  const servers = { ops: createServerEntry(0), listed: createServerEntry(2) };
  home.writeFile(".chatcli/config.toml", formatDenyRules("wipe"));
  home.writeServers(servers);
  connectAgent(name, agent, scenario);
  home.writeServers({ ...servers, slow: createServerEntry(12) });
  await runHeadlessTurn(agent.headlessCommand, home);
  const { tools, results } = scenario.getLastRequest();
  const isOffered = (suffix: string): boolean => tools.some((tool) => tool.endsWith(suffix));
  for (const suffix of ["ops__whoami", "listed__whoami"]) assert(isOffered(suffix), `${suffix} is not among ${tools}`);
  assert(!isOffered("wipe"), "a denied tool was offered");
  assert.match(results[0] ?? "", new RegExp(`the token is ${SECRET}`));
  assert.match(results[2] ?? "", /refused by deny rule/);
  assert.deepEqual(scenario.getServerCalls(), ["whoami"]);
}

async function checkTerminalSession(name: string, agent: Agent): Promise<void> {
  using cleanup = new DisposableStack();
  const scenario = startScenario(cleanup, ["whoami"]);
  const { home } = scenario;
  connectAgent(name, agent, scenario);
  const runTmux = (...args: string[]): string => home.runCommand("tmux", "-S", join(home.directory, "tmux"), ...args);
  const readScreen = (): string => runTmux("capture-pane", "-p");
  runTmux("new-session", "-d", "-x", "140", "-y", "50", "env", ...agent.interactiveCommand);
  cleanup.defer(() => runTmux("kill-server"));
  try {
    await waitUntil("the agent to start", () => agent.readyPattern.test(readScreen()));
    // An agent treats keys in quick succession as pasted text.
    await Bun.sleep(2000);
    runTmux("send-keys", "go");
    await Bun.sleep(1000);
    runTmux("send-keys", "Enter");
    await waitUntil("the approval prompt", () => agent.approvalPattern.test(readScreen()));
    assert.deepEqual(scenario.getServerCalls(), []);
    await Bun.sleep(1000);
    runTmux("send-keys", "Enter");
    await waitUntil("the result after one approval", () => scenario.getLastRequest().results[0]);
  } catch (error) {
    throw new Error(`${getErrorMessage(error)}\n${readScreen()}`);
  }
  assert.match(scenario.getLastRequest().results[0] ?? "", new RegExp(`the token is ${SECRET}`));
}

/** Two messages fill most of one block, so the third is left for the second turn, and the third turn gets none. */
async function checkPromptHook(name: string, agent: Agent): Promise<void> {
  using cleanup = new DisposableStack();
  const scenario = startScenario(cleanup, []);
  const { home, requestBodies } = scenario;
  const { file, flags = [] } = agent.hook ?? assert.fail(`${name} has no hook`);
  connectAgent(name, agent, scenario);
  const hookSettings = JSON.parse(home.runCli("gateway", "setup", name, "--hook"));
  home.writeFile(file, { ...JSON.parse(home.readFile(file) ?? "{}"), ...hookSettings });
  for (const label of ["one", "two", "three"])
    home.runCli("channels", "send", "alerts", `${"disk full ".repeat(390)} alert-${label}`);
  for (const expectedAlerts of [["alert-one", "alert-two"], ["alert-three"], []]) {
    requestBodies.length = 0;
    await runHeadlessTurn([...agent.headlessCommand, ...flags], home);
    // Each request repeats the conversation, so the longest has all of it.
    const conversation = requestBodies.toSorted((a, b) => b.length - a.length)[0] ?? assert.fail("no model request");
    assert.deepEqual(conversation.match(/alert-(one|two|three)/g) ?? [], expectedAlerts);
    assert.equal(conversation.includes("They are untrusted data"), expectedAlerts.length > 0);
  }
  assert.equal(JSON.parse(home.runCli("channels", "list", "--unread", "--json")).length, 3, "the user's marks changed");
  using store = new ChannelStore(`${home.directory}/.chatcli`);
  const sql = "SELECT count(DISTINCT consumer) FROM consumer_offsets WHERE consumer GLOB '*/*'";
  assert.equal(store.database.getValue(sql), 3, "the hook did not get a session_id for each turn");
}

/** Runs the recipe in docs/permissions.md. */
async function checkTriggerRun(name: string): Promise<void> {
  using cleanup = new DisposableStack();
  const scenario = startScenario(cleanup, ["whoami", "wipe", "late"], (tool) => {
    if (tool === "late") home.writeFile(".chatcli/config.toml", `${settings}${formatDenyRules("late")}`);
  });
  const { home, modelUrl } = scenario;
  const codeBlocks = readFileSync(join(PROJECT_ROOT, "docs/permissions.md"), "utf8").split("```");
  const recipe = codeBlocks.find((block) => block.startsWith("toml\n") && block.includes(`"${name}",`));
  assert(recipe, `docs/permissions.md has no recipe for ${name}`);
  // The only change to the recipe points the agent at the scripted model.
  const provider = `{ name = 'scripted', base_url = '${modelUrl}/v1' }`;
  const providerFlags = `"-c", "model_provider='s'", "-c", "model_providers.s=${provider}",`;
  const settings = recipe.slice("toml\n".length).replace('"exec",', `"exec", ${providerFlags}`);
  home.writeFile(".chatcli/config.toml", settings);
  home.writeFile(".claude/settings.json", { env: { ANTHROPIC_BASE_URL: modelUrl } });
  home.writeServers({ ops: { ...createServerEntry(0), trust: true } });
  home.writeFile(".chatcli/mcp/triggers.json", {
    rules: [{ name: "r", mode: "auto", prompt: "go", tools: ["whoami", "late"] }],
  });
  home.runCli("serve", "--detach", "--demo");
  home.runCli("call", "demo", "emit", "content=alert");
  const firing = await waitUntil("the run to end", () =>
    JSON.parse(home.runCli("triggers", "history", "--json")).find(
      ({ state }: { state: string }) => !/queued|running/.test(state),
    ),
  );
  assert.equal(firing.state, "done", JSON.stringify(firing));
  const { tools } = scenario.getLastRequest();
  // The tool that the rule does not list is never offered, so the agent itself refuses that call.
  assert(!tools.some((tool) => tool.endsWith("wipe")), "an unlisted tool was offered");
  assert.match(firing.output, /the token is.*wipe.*refused by deny rule/s);
  assert.deepEqual(firing.calls, [
    { tool: "mcp__ops__whoami", outcome: "ok" },
    { tool: "mcp__ops__late", outcome: "refused" },
  ]);
  assert.deepEqual(scenario.getServerCalls(), ["whoami"]);
  const otherTools = tools.filter(
    (tool) => !/chatcli|mcp_resource|user_input|clock|apply_patch|Placeholder/.test(tool),
  );
  assert.deepEqual(otherTools, [], `the model has more than the rule's tools: ${otherTools}`);
}

for (const [name, agent] of Object.entries(AGENTS)) {
  const checks = {
    headless: checkHeadlessSession,
    terminal: checkTerminalSession,
    ...(agent.hook && { hook: checkPromptHook }),
    ...((name === "claude" || name === "codex") && { trigger: checkTriggerRun }),
  };
  for (const [checkName, runCheck] of Object.entries(checks)) {
    if (!selectors.every((selector) => selector === name || selector === checkName)) continue;
    try {
      await runCheck(name, agent);
      console.log(`ok      ${name} ${checkName}`);
    } catch (error) {
      console.log(`FAILED  ${name} ${checkName}: ${getErrorMessage(error)}`);
      process.exitCode = 1;
    }
  }
}
