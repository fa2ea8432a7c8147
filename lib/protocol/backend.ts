// The contract between the API client and a process that handles requests.

import { AppError } from "../util/errors.ts";
import type { CommandOutputs, DeclineReason, RequestCallbacks, ServerApi } from "./api.ts";
import { type ApiMethod, type DaemonApi, ROUTES } from "./routes.ts";

/** The result of a request that another process should handle. The request has had no effect. */
export class Declined implements DeclineReason {
  readonly message: string;
  readonly hint: string;
  readonly commandOutputs?: CommandOutputs;

  constructor(message: string, hint = "", commandOutputs?: CommandOutputs) {
    this.message = message;
    this.hint = hint;
    this.commandOutputs = commandOutputs;
  }
}

type Handler<Method extends ApiMethod> = (
  request: Parameters<DaemonApi[Method]>[0] & object,
  callbacks: RequestCallbacks,
) => Promise<Awaited<ReturnType<DaemonApi[Method]>> | Declined>;

/** One process's implementation of the API for one client. A missing method is declined. */
export type ApiHandlers = { [Method in ApiMethod]?: Handler<Method> } & Pick<ServerApi, "onChange" | "close">;

/** A destination for requests: a daemon connection, the caller's own process, or the router over both. */
export interface Backend extends Pick<ServerApi, "onChange" | "close"> {
  /** Resolves to the method's result, or to a `Declined`. */
  sendRequest(method: ApiMethod, request: object, callbacks: RequestCallbacks): Promise<unknown>;
}

const DEFAULT_CALLBACKS: RequestCallbacks = { signal: new AbortController().signal };

/** Adapts `handlers` to a `Backend`. */
export function createLocalBackend(handlers: ApiHandlers): Backend {
  const backend: Backend = {
    sendRequest: async (method, request, callbacks) => {
      if (!handlers[method]) return new Declined(`the method "${method}" is not available in this process`);
      return handlers[method](request as never, callbacks);
    },
    close: () => handlers.close(),
  };
  handlers.onChange = () => backend.onChange?.();
  return backend;
}

/** Returns the typed API over `backend`. A request that is still declined at this point fails with `not-shared`. */
export function createTypedApi(backend: Backend): DaemonApi {
  const api: Partial<DaemonApi> = { close: () => backend.close() };
  backend.onChange = () => api.onChange?.();
  for (const method of Object.keys(ROUTES) as ApiMethod[]) {
    api[method] = async (request: object = {}, callbacks = DEFAULT_CALLBACKS): Promise<never> => {
      const result = await backend.sendRequest(method, request, callbacks);
      if (result instanceof Declined) throw new AppError("not-shared", result.message, result.hint);
      return result as never;
    };
  }
  return api as DaemonApi;
}
