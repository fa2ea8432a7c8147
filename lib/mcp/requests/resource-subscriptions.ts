import { AppError } from "../../util/errors.ts";
import { isObject } from "../../util/json/values.ts";
import type { Connection } from "../connection.ts";

type Unsubscribe = () => Promise<unknown>;

interface ResourceSubscription {
  listeners: Set<() => void>;
  /** Resolves when the server has accepted the subscription. */
  opened: Promise<Unsubscribe>;
}

/** Shares one subscription per resource URI among the clients of a connection. */
export class ResourceSubscriptions {
  readonly #connection: Connection;
  /** The URIs in the entry's `subscribe`. `SubscriptionManager` subscribes to them, and they are never unsubscribed. */
  readonly #configuredUris: string[];
  readonly #subscriptions = new Map<string, ResourceSubscription>();

  constructor(connection: Connection, configuredUris: string[] = []) {
    this.#connection = connection;
    this.#configuredUris = configuredUris;
  }

  /** Calls `listener` for each update of `uri`. The caller must call `remove`, even if `opened` rejects. */
  addListener(uri: string, listener: () => void): { opened: Promise<unknown>; remove(): void } {
    const { listeners, opened } = this.#subscriptions.getOrInsertComputed(uri, () => ({
      listeners: new Set(),
      opened: this.#subscribeToResource(uri),
    }));
    listeners.add(listener);
    const remove = (): void => {
      listeners.delete(listener);
      if (listeners.size > 0) return;
      this.#subscriptions.delete(uri);
      opened.then((unsubscribe) => unsubscribe()).catch(() => {});
    };
    return { opened, remove };
  }

  /** Forwards a resource update. Returns whether only clients subscribed to it, in which case it is not recorded. */
  handleNotification(method: string, params: unknown): boolean {
    if (method !== "notifications/resources/updated" || !isObject(params)) return false;
    // The updated URI can be a sub-resource of the subscribed one.
    const isUpdated = (uri: string): boolean =>
      `${params.uri}/`.startsWith(this.#connection.redactCredentials(uri).replace(/\/?$/, "/"));
    const matches = [...this.#subscriptions].filter(([uri]) => isUpdated(uri));
    for (const [, { listeners }] of matches) for (const listener of listeners) listener();
    return matches.length > 0 && !this.#configuredUris.some(isUpdated);
  }

  async #subscribeToResource(uri: string): Promise<Unsubscribe> {
    const connection = this.#connection;
    if (this.#configuredUris.includes(uri)) return async () => {};
    if (!connection.isModern) {
      const options = { signal: connection.closeSignal };
      await connection.transport.openNotificationStream?.();
      await connection.sendRequest("resources/subscribe", { uri }, options);
      return () => connection.sendRequest("resources/unsubscribe", { uri }, options);
    }
    const subscription = await connection.client.listen({ resourceSubscriptions: [uri] });
    if (subscription.honoredFilter.resourceSubscriptions?.includes(uri)) return () => subscription.close();
    await subscription.close();
    const message = `server "${connection.name}" did not accept a subscription to ${uri}`;
    throw new AppError("server-error", message, "Read the resource instead.");
  }
}
