// The `chatcli login` flow.
import type { RemoteServer } from "../../config/resolve/resolve-server.ts";
import { type LoginRequest, logInAsUser } from "./authorization-code.ts";
import { mergeChallenges } from "./challenge.ts";
import { logInAsClient } from "./grants.ts";
import { type Login, type LoginFlags, LoginStore } from "./login-store.ts";

/** Adds the flags that `previousLogin` stored to `flags`, unless `flags` names a client. */
function mergeFlags(flags: LoginFlags, previousLogin?: Login): LoginFlags {
  if (flags.clientId ?? flags.clientMetadataUrl) return flags;
  const storedFlags = { ...previousLogin?.flags };
  if (flags.callbackPort) delete storedFlags.redirectUrl;
  return { ...storedFlags, ...flags };
}

function applyFlags(server: RemoteServer, flags: LoginFlags): RemoteServer {
  const oauth = { ...server.oauth };
  // The entry's secret belongs to the entry's client.
  if (flags.clientId && flags.clientId !== oauth.clientId) oauth.clientSecret = undefined;
  if (flags.callbackPort) oauth.redirectUrl = undefined;
  return { ...server, oauth: { ...oauth, ...flags }, secrets: [...server.secrets, flags.clientSecret ?? ""] };
}

/** Logs in and stores the login. The previous login stays valid until the new one has succeeded. */
export async function logIn(home: string, configuredServer: RemoteServer, request: LoginRequest): Promise<Login> {
  const store = new LoginStore(home, configuredServer);
  const flags = mergeFlags(request.flags, store.read());
  const server = applyFlags(configuredServer, flags);
  const challenge = mergeChallenges(store.readChallenge(), request.challenge);
  const login =
    server.oauth.grant === "client_credentials"
      ? await logInAsClient(server, store, challenge, request.scope)
      : await logInAsUser(server, store, { ...request, challenge });
  const client = { client_secret: server.oauth.clientId ? flags.clientSecret : undefined, ...login.client };
  store.deleteChallenge();
  return store.update(() => ({ ...login, client, flags }));
}
