import { listEnabledServerNames, loadConfig } from "../../lib/config/config.ts";
import type { ToolListing } from "../../lib/protocol/api.ts";
import { readCachedListing } from "../../lib/tools/catalog-servers.ts";
import { isScoped } from "../../lib/util/process/caller.ts";
import type { CommandContext } from "../cli/command.ts";
import { requestEachServer, type ServerAccess } from "../flags/server.ts";

/** Every server's cached tool list. Only a server with none for this directory and account is contacted. */
export function listCachedTools(
  context: CommandContext,
  access: ServerAccess,
  { shared }: { shared: boolean },
): Promise<{ results: ToolListing[]; exitCode: number }> {
  const { caller } = context;
  const { api, callbacks } = access;
  // In these two cases, the servers are those of serve's configuration.
  if (shared || isScoped(caller))
    return requestEachServer(context, access, undefined, (request) => api.listTools(request, callbacks));
  const config = loadConfig(caller);
  const serverNames = listEnabledServerNames(config);
  const cacheContext = { caller, role: { caller: "call", model: true } };
  return requestEachServer(
    context,
    { ...access, api: { ...api, listServers: async () => serverNames } },
    undefined,
    async (request) => {
      const hit = readCachedListing(cacheContext, config, String(request.target));
      return hit?.isExact ? hit.list : api.listTools(request, callbacks);
    },
  );
}
