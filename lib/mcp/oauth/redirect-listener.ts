import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { AppError, getErrorMessage } from "../../util/errors.ts";

/** A loopback HTTP server that receives the browser's redirect at the end of a login. */
export interface RedirectListener {
  url: string;
  state: string;
  /** Resolves to the query parameters of the first redirect that has this `state`. */
  redirectParams: Promise<URLSearchParams>;
  close(): void;
}

const LOOPBACK_HOSTNAME = /^(127\.0\.0\.1|localhost|\[::1\])$/;
const RESPONSE_HEADERS = { "content-type": "text/plain; charset=utf-8", connection: "close" };

/** Listens at `redirectUrl`, which must be a loopback HTTP URL. Port 0 selects a free port. */
export async function listenForRedirect(redirectUrl: string): Promise<RedirectListener> {
  const url = URL.parse(redirectUrl);
  const errorMessage = `cannot listen for the redirect at ${redirectUrl}`;
  if (url?.protocol !== "http:" || !LOOPBACK_HOSTNAME.test(url.hostname)) {
    const hint = "Give a loopback address and port, such as http://localhost:8976/callback.";
    throw new AppError("usage", errorMessage, hint);
  }
  const state = crypto.randomUUID();
  const { promise: redirectParams, resolve } = Promise.withResolvers<URLSearchParams>();
  const server = createServer((request, response) => {
    const params = URL.parse(request.url ?? "", redirectUrl)?.searchParams;
    if (params?.get("state") !== state) {
      response.writeHead(400, RESPONSE_HEADERS).end("This is not the login that chatcli is waiting for.\n");
      return;
    }
    response.writeHead(200, RESPONSE_HEADERS);
    response.end("You can close this tab. The terminal shows the result of the login.\n", () => resolve(params));
  });
  try {
    await once(server.listen(Number(url.port || 80), url.hostname === "[::1]" ? "::1" : "127.0.0.1"), "listening");
  } catch (error) {
    const hint = "Stop the program that uses that port, or choose another with --callback-port.";
    throw new AppError("unreachable", `${errorMessage}: ${getErrorMessage(error)}`, hint);
  }
  const { port } = server.address() as AddressInfo;
  return {
    // The URL is not normalized, because a provider compares it exactly with the registered one.
    url: url.port === "0" ? redirectUrl.replace(":0", `:${port}`) : redirectUrl,
    state,
    redirectParams,
    close: () => void server.close(),
  };
}
