import { loadConfig } from "../../lib/config/config.ts";
import { resolveTimeouts } from "../../lib/config/file/settings.ts";
import { expandSecrets } from "../../lib/config/resolve/secret-commands.ts";
import { expandVariables } from "../../lib/config/resolve/variables.ts";
import { probeAuth } from "../../lib/mcp/connect.ts";
import { Deadline } from "../../lib/mcp/deadline.ts";
import { getLoginName } from "../../lib/mcp/oauth/challenge.ts";
import { logIn } from "../../lib/mcp/oauth/login.ts";
import type { LoginFlags } from "../../lib/mcp/oauth/login-store.ts";
import { ProcessRecordWriter } from "../../lib/registry/process-records.ts";
import { deleteRemoteListCache } from "../../lib/tools/list-cache.ts";
import { raceWithAbort } from "../../lib/util/async/abort.ts";
import { AppError } from "../../lib/util/errors.ts";
import { formatDuration } from "../../lib/util/text/duration.ts";
import { splitShellWords } from "../../lib/util/text/words.ts";
import { type CommandContext, defineCommand, type ParameterMap, type ParsedValues } from "../cli/command.ts";
import { parseIntegerFlag, parseTimeoutFlag } from "../cli/parse.ts";
import { SERVER_FLAGS } from "../flags/server.ts";
import { createBrowserHandler } from "./browser.ts";
import { resolveLoginTarget } from "./login-target.ts";

const DEFAULT_TIMEOUT_MS = 600_000;

const CLIENT_FLAGS = {
  "client-id": { type: "string", valueHint: "id", description: "A client that is already registered" },
  "client-secret": { type: "string", valueHint: "s", description: "Its secret; '${VAR}' keeps it out of ps" },
  "client-metadata-url": { type: "string", valueHint: "url", description: "A client ID metadata document" },
  "client-credentials": { type: "boolean", description: "Use the client credentials grant" },
  "callback-port": { type: "string", valueHint: "n", description: "Redirect to http://127.0.0.1:<n>/callback" },
  "redirect-url": { type: "string", valueHint: "url", description: "Redirect to another loopback address" },
  issuer: { type: "string", valueHint: "url", description: "Use only this authorization server" },
} as const satisfies ParameterMap;

async function readLoginFlags(
  flags: ParsedValues<typeof CLIENT_FLAGS>,
  { caller, signal }: CommandContext,
): Promise<LoginFlags> {
  const secret = flags["client-secret"] ?? "";
  const { unset } = expandVariables(secret, (name) => caller.env[name] || undefined, "never");
  if (unset[0])
    throw new AppError("config", `--client-secret needs ${unset[0]}, which is not set`, "Export it and run again.");
  const children = new ProcessRecordWriter(caller);
  const { text } = await expandSecrets(secret, { owner: caller, children }, signal).finally(() => children.close());
  const loginFlags: LoginFlags = {
    clientId: flags["client-id"],
    clientSecret: text,
    clientMetadataUrl: flags["client-metadata-url"],
    grant: flags["client-credentials"] ? "client_credentials" : undefined,
    callbackPort: parseIntegerFlag("--callback-port", flags["callback-port"], 1),
    redirectUrl: flags["redirect-url"],
    issuer: flags.issuer,
  };
  return Object.fromEntries(Object.entries(loginFlags).filter(([, value]) => value));
}

export default defineCommand({
  description: "Log in to a remote server with OAuth. The next call uses the login.",
  args: {
    server: { type: "positional", required: true, description: "A configured name, or a URL" },
    "no-browser": { type: "boolean", description: "Print the URL, and read the redirect from stdin" },
    scope: { type: "string", multiple: true, valueHint: "s", description: "Request exactly these scopes" },
    ...CLIENT_FLAGS,
    header: SERVER_FLAGS.header,
    timeout: { type: "string", valueHint: "time", description: "The login's timeout; 10m by default" },
  },
  examples: [
    "chatcli login linear",
    "chatcli login https://mcp.example.com/mcp --no-browser",
    "chatcli login crm --client-id my-app --callback-port 8976",
  ],
  async run(flags, context) {
    const { caller, ui, signal } = context;
    const { env, home } = caller;
    const { entry, resolved } = await resolveLoginTarget(flags.server, flags.header, context);
    if (resolved.headers.authorization) {
      const message = `server "${resolved.name}" has an Authorization header in its entry, which takes precedence over a login`;
      throw new AppError("config", message, 'Remove that header, or the entry\'s "auth", to use OAuth.');
    }
    const timeoutMs = parseTimeoutFlag(flags.timeout) ?? DEFAULT_TIMEOUT_MS;
    const loginFlags = await readLoginFlags(flags, context);
    const words = splitShellWords(env.BROWSER || (process.platform === "darwin" ? "open" : "xdg-open"));

    const deadline = new Deadline(resolved.name, signal, parseTimeoutFlag(flags.timeout));
    deadline.enterPhase("start", resolveTimeouts(entry, loadConfig(caller).settings, env).start);
    const challenge = await probeAuth(resolved, deadline.signal).finally(() => deadline.end());

    const timeoutSignal = AbortSignal.timeout(timeoutMs);
    const authorizationHandler = createBrowserHandler(ui, flags["no-browser"] ? undefined : { words, env });
    const pendingLogin = logIn(home, resolved, {
      flags: loginFlags,
      scope: flags.scope.join(" ") || undefined,
      challenge,
      authorizationHandler,
    });
    const { issuer, scope } = await raceWithAbort(pendingLogin, AbortSignal.any([signal, timeoutSignal])).catch(
      (error) => {
        if (!timeoutSignal.aborted) throw error;
        const message = `the login was not finished within ${formatDuration(timeoutMs)}`;
        throw new AppError("timeout", message, "If the browser is on another machine, pass --no-browser.");
      },
    );
    deleteRemoteListCache(home, resolved.name);
    if (ui.json) await ui.printJson({ server: resolved.name, issuer, scope: scope ?? null });
    else ui.printNotice(`Logged in to ${getLoginName(resolved)}${scope ? ` (${scope})` : ""}.`);
  },
});
