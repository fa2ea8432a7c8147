// The API that commands use, and the route that selects the process for each of its methods.

import type { RequestCallbacks, RoutingOptions, ServerApi } from "./api.ts";
import type { Activity, ChannelApi, TriggerApi } from "./channels.ts";
import type { ReloadResult } from "./status.ts";

/** Every request that a command can make. */
export interface DaemonApi extends ServerApi, ChannelApi, TriggerApi {
  /** Makes `serve` apply its config now. */
  reloadConfig(request: RoutingOptions, callbacks: RequestCallbacks): Promise<ReloadResult>;
  /** Returns the channel and trigger part of `status`, with `serve`'s pid if it is running. */
  getActivity(request: RoutingOptions, callbacks: RequestCallbacks): Promise<Activity & { pid?: number }>;
}

export type ApiMethod = Exclude<keyof DaemonApi, "onChange" | "close">;

/**
 * The processes that a request is offered to, in order.
 * - `instance`: `serve`, then the caller's on-demand daemon (started if absent), or else the caller's process.
 * - `running`: `serve`, then the caller's daemon if it is running. No daemon or instance is started.
 * - `channels`: `serve`, or else the caller's process while it holds `serve`'s lock.
 * - `serve`: only `serve`.
 */
export type Route = "instance" | "running" | "channels" | "serve";

export const ROUTES: Record<ApiMethod, Route> = {
  listServers: "instance",
  listTools: "instance",
  callTool: "instance",
  previewCall: "instance",
  listItems: "instance",
  forwardRequest: "instance",
  watchResource: "instance",
  authorizeBuiltInCall: "instance",
  recordRejectedCall: "instance",
  getStatus: "instance",
  startServer: "instance",
  stopServer: "running",
  restartServer: "running",
  streamLogs: "running",
  describeServer: "running",
  stopOwnInstances: "running",
  getActivity: "running",
  send: "channels",
  ack: "channels",
  deleteConsumer: "channels",
  clear: "channels",
  confirm: "channels",
  dismiss: "channels",
  pause: "channels",
  reloadConfig: "serve",
  syncTriggers: "serve",
  runMessage: "serve",
  retry: "serve",
};
