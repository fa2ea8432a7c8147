// The MCP data types that the client, the gateway and the API share.
import type { JsonObject } from "../util/json/values.ts";

/** A tool definition, exactly as the server sent it. */
export type Tool = JsonObject & { name: string };

/** An argument that a tool's schema mirrors into an `Mcp-Param-*` header. */
export interface MirroredArgument {
  header: string;
  /** The property names that lead to the argument. */
  path: string[];
}

export interface ToolDescriptor {
  tool: Tool;
  mirrored: MirroredArgument[];
}

/** A server's tools by name. */
export type ToolMap = Map<string, ToolDescriptor>;

/** The parameters of `notifications/progress`, without the token. */
export interface Progress {
  progress: number;
  total?: number;
  message?: string;
}

/** A server's description of itself, from the handshake and in `events/list`. */
export interface ServerDescription {
  serverInfo: { name?: unknown; version?: unknown } | null;
  capabilities: JsonObject;
  /** The names of the events that the server offers. */
  events: string[];
  instructions: string | null;
}

/** An entry's subscription to a server's events. */
interface EventSubscription {
  name: string;
  arguments?: JsonObject;
}

/** The entry's subscriptions, and the destination in `serve` for the notifications and events that they produce. */
export interface NotificationSink {
  subscribe: string[];
  events: EventSubscription[];
  onNotification(method: string, params: unknown): void;
  /** Resolves once the event is stored. */
  storeEvent(name: string, occurrence: { eventId: string; data: unknown }): Promise<void>;
  getCursor(request: EventSubscription): string | undefined;
  saveCursor(request: EventSubscription, cursor: string): void;
  warn(message: string): void;
}
