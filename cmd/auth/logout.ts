import { rmSync } from "node:fs";
import { getLoginName } from "../../lib/mcp/oauth/challenge.ts";
import { revokeTokens } from "../../lib/mcp/oauth/grants.ts";
import { getLoginDirectory, type Login, LoginStore } from "../../lib/mcp/oauth/login-store.ts";
import { deleteRemoteListCache } from "../../lib/tools/list-cache.ts";
import { AppError } from "../../lib/util/errors.ts";
import { defineCommand } from "../cli/command.ts";
import { resolveLoginTarget } from "./login-target.ts";

export default defineCommand({
  description: "Delete a server's login, and ask its provider to revoke the tokens.",
  args: {
    server: { type: "positional", description: "A configured name, or a URL" },
    all: { type: "boolean", description: "Delete every stored login, revoking none" },
  },
  examples: ["chatcli logout linear", "chatcli logout --all"],
  async run({ server, all }, context) {
    const { caller, ui } = context;
    if (all === (server !== undefined))
      throw new AppError("usage", "exactly one of <server> and --all is required", "Write chatcli logout <server>.");
    if (server === undefined) {
      rmSync(getLoginDirectory(caller.home), { recursive: true, force: true });
      deleteRemoteListCache(caller.home);
      return ui.json ? ui.printJson({ server: null, loggedOut: true }) : ui.printNotice("Deleted every stored login.");
    }
    const { resolved } = await resolveLoginTarget(server, [], context);
    const store = new LoginStore(caller.home, resolved);
    let login: Login | undefined;
    await store.update((stored) => {
      login = stored;
      return undefined;
    });
    store.deleteChallenge();
    deleteRemoteListCache(caller.home, resolved.name);
    if (login && !(await revokeTokens(login, resolved)))
      ui.warn(`the tokens are deleted here, but ${login.issuer} did not confirm that it revoked them`);
    const name = getLoginName(resolved);
    if (ui.json) await ui.printJson({ server: resolved.name, loggedOut: login !== undefined });
    else ui.printNotice(login ? `Logged out of ${name}.` : `There is no login to ${name}.`);
  },
});
