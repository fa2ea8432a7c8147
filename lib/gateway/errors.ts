import { INTERNAL_ERROR, type JsonRpcMessage, METHOD_NOT_FOUND } from "../protocol/json-rpc.ts";
import { toAppError } from "../util/errors.ts";

export const PARSE_ERROR = -32700;
export const INVALID_REQUEST = -32600;
export const INVALID_PARAMS = -32602;
export const HEADER_MISMATCH = -32020;
export const MISSING_CLIENT_CAPABILITY = -32021;

/** An error that the gateway sends to its client with this JSON-RPC `code`. */
export class GatewayRpcError extends Error {
  readonly code: number;
  readonly data: unknown;

  constructor(code: number, message: string, data?: unknown) {
    super(message);
    this.code = code;
    this.data = data;
  }
}

export function createMethodNotFoundError(method: string): GatewayRpcError {
  return new GatewayRpcError(METHOD_NOT_FOUND, `Method not found: ${method}`);
}

/** Converts any error to a JSON-RPC error object. A server's own error keeps its `code` and `data`. */
export function toRpcError(error: unknown): JsonRpcMessage["error"] {
  if (error instanceof GatewayRpcError) return { code: error.code, message: error.message, data: error.data };
  const appError = toAppError(error);
  const { rpcCode, data } = appError as { rpcCode?: number; data?: unknown };
  const code = rpcCode ?? (appError.exitCode === 2 ? INVALID_PARAMS : INTERNAL_ERROR);
  return { code, message: `${appError.message}. ${appError.hint}`, data };
}
