// The errors of a connection to an MCP server.
import { AppError, type Delivery, type ErrorCode } from "../util/errors.ts";
import { truncateText } from "../util/text/truncate.ts";
import type { AuthChallenge } from "./oauth/challenge.ts";

const MAX_SERVER_ERROR_LENGTH = 65_536;

/** A request did not run, because its connection or session had already ended. A new connection can resend it. */
export class ConnectionUnavailableError extends AppError {
  constructor(message: string, hint: string, cause?: unknown) {
    const needsLogin = cause instanceof AppError && cause.code === "login-needed";
    super(needsLogin ? "login-needed" : "unreachable", message, hint, cause);
  }
}

/** A JSON-RPC error response. The gateway forwards its `rpcCode` and `data`. */
export class ServerError extends AppError {
  readonly rpcCode: number;
  readonly data?: unknown;

  constructor(serverName: string, rpcCode: number, message: string, hint = getLogHint(serverName), data?: unknown) {
    const text = truncateText(message, MAX_SERVER_ERROR_LENGTH, "…");
    super("server-error", `server "${serverName}" answered with error ${rpcCode}: ${text}`, hint);
    this.rpcCode = rpcCode;
    this.data = data;
  }
}

/** The server rejected a call before running the tool, because its `Mcp-Param-*` headers do not match its arguments. */
export class HeaderMismatchError extends ServerError {
  override delivery: Delivery = "not-sent";
}

/** An HTTP response that has an error status, or that is not MCP. */
export class HttpStatusError extends AppError {
  readonly status: number;
  /** Set for a 401 or 403. */
  readonly challenge?: AuthChallenge;

  constructor(code: ErrorCode, status: number, message: string, hint: string, challenge?: AuthChallenge) {
    super(code, message, hint);
    this.status = status;
    this.challenge = challenge;
  }
}

export function createMessageTooLargeError(serverName: string): AppError {
  const message = `server "${serverName}" sent a message over the limit of 256 MiB`;
  return new AppError("lost", message, "Request less data in each call.");
}

export function createLoginChangedError(serverName: string): ConnectionUnavailableError {
  return new ConnectionUnavailableError(`the login to server "${serverName}" has changed`, "Run the command again.");
}

/** Returns a hint for reading a server's log. A server with no entry has no name to pass to `chatcli logs`. */
export function getLogHint(serverName: string): string {
  return serverName === "adhoc" ? "To see what it logs, add -v." : `See what it logged: chatcli logs ${serverName}`;
}
