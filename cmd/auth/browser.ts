import { spawn } from "node:child_process";
import { once } from "node:events";
import type { AuthorizationHandler } from "../../lib/mcp/oauth/authorization-code.ts";
import { AppError } from "../../lib/util/errors.ts";
import { readBoundedLines } from "../../lib/util/io/lines.ts";
import type { Env } from "../../lib/util/process/caller.ts";
import type { Terminal } from "../ui/terminal.ts";

const MAX_URL_BYTES = 1024 * 1024;

export interface BrowserCommand {
  /** A program and its arguments. The URL replaces `%s`, or else is appended. */
  words: string[];
  env: Env;
}

/** Resolves to whether the browser exited with 0. Some browsers exit only when their window is closed. */
function openBrowser({ words, env }: BrowserCommand, url: string): Promise<boolean> {
  const substitutedWords = words.map((word) => word.replace("%s", () => url));
  const [command = "", ...args] = words.some((word) => word.includes("%s")) ? substitutedWords : [...words, url];
  return Promise.try(() => once(spawn(command, args, { env, stdio: "ignore", detached: true }), "exit")).then(
    ([code]) => code === 0,
    () => false,
  );
}

async function* readPastedLines(ui: Terminal): AsyncGenerator<string> {
  if (ui.canPrompt) {
    for (;;) {
      const line = await ui.promptLine("Address: ");
      if (line === null) return;
      yield line;
    }
  }
  for await (const lines of readBoundedLines(ui.readStdinChunks(), MAX_URL_BYTES)) {
    for (const { bytes } of lines) yield bytes.toString();
  }
}

async function readRedirect(ui: Terminal, state: string): Promise<URLSearchParams> {
  const hint = "Paste the whole address that the browser ends at, even if that page does not load.";
  for await (const line of readPastedLines(ui)) {
    const params = new URLSearchParams(/\?([^#\s]*)/.exec(line)?.[1]);
    if (params.get("state") === state) return params;
    if (!line.trim()) continue;
    if (!ui.canPrompt) throw new AppError("login-needed", "the pasted address is not this login's redirect", hint);
    ui.printNotice(`That is not this login's redirect.\n${hint}`);
  }
  throw new AppError("login-needed", "the input ended before the redirect was pasted", hint);
}

/** Opens the authorization URL. The redirect arrives at the local callback, or the user pastes it. */
export function createBrowserHandler(ui: Terminal, browser?: BrowserCommand): AuthorizationHandler {
  return async (url, { state, redirectParams }) => {
    if (ui.json) ui.printNotice(JSON.stringify({ authorizationUrl: url }));
    else if (browser) ui.printNotice(`Opening your browser at:\n\n${url}\n`);
    else {
      ui.printNotice("Open this in any browser:\n");
      await ui.print(url);
      ui.printNotice("");
    }
    let isPrompting = false;
    const waitForPastedRedirect = async (): Promise<URLSearchParams> => {
      if (browser && (await openBrowser(browser, url))) return redirectParams;
      if (browser) ui.warn(`cannot open a browser with ${browser.words[0]}. Open the address yourself.`);
      if (!ui.json) ui.printNotice("Log in, then paste the address that the browser ends at, even if it fails.");
      isPrompting = ui.canPrompt;
      return readRedirect(ui, state).finally(() => (isPrompting = false));
    };
    const params = await Promise.race([redirectParams, waitForPastedRedirect()]);
    if (isPrompting) ui.printNotice("");
    return params;
  };
}
