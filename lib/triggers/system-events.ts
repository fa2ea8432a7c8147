import { isSystemMessage, SYSTEM_SERVER } from "../channels/message.ts";
import type { MessageLog } from "../channels/message-log.ts";
import { truncateText } from "../util/text/truncate.ts";
import type { FiringQueue, Transition } from "./firing-queue.ts";
import { expireFiring, type FiringRecord, isDeadLetter } from "./firing-state.ts";

/** The state of one of `serve`'s servers. */
export interface ServerState {
  state: string;
  error?: { message: string };
}

/** The dead letters of one rule and state that have not been reported yet. */
interface DeadLetterBurst {
  firstFiring: FiringRecord;
  ids: Set<number>;
  startTime: number;
  timer?: ReturnType<typeof setTimeout>;
}

const DOWN_STATES = ["reconnecting", "failed", "needs-login"];
/** A burst of dead letters is reported after `BURST_QUIET_MS` with no new one, and after `MAX_BURST_MS` at most. */
const BURST_QUIET_MS = 1000;
const MAX_BURST_MS = 30_000;
const RETRYING_REPORT_DELAY_MS = 60_000;
/** Chat services reject a message over their length limit. */
const MAX_PROMPT_LENGTH = 1500;

/** Publishes chatcli's own messages, with which a rule can tell a person of a confirmation, a failure or an outage. */
export class SystemEventPublisher {
  readonly #queue: FiringQueue;
  readonly #messageLog: MessageLog;
  readonly #downServers = new Set<string>();
  readonly #bursts = new Map<string, DeadLetterBurst>();
  /** For each rule that is retrying: the first firing that was retried, and the timer that reports it. */
  readonly #retries = new Map<string, { id: number; timer: ReturnType<typeof setTimeout> }>();

  constructor(queue: FiringQueue, messageLog: MessageLog) {
    this.#queue = queue;
    this.#messageLog = messageLog;
  }

  #hasSubscriber(): boolean {
    return this.#queue.rules?.values().some(({ server }) => server === SYSTEM_SERVER) ?? false;
  }

  /** `ids` are marked as announced only once the message is durable, so a crash may repeat it but cannot lose it. */
  async #publish(channel: string, data: object, ids: number[] = []): Promise<void> {
    const time = Date.now();
    const message = { serverName: SYSTEM_SERVER, channel, content: JSON.stringify(data) };
    try {
      if (this.#hasSubscriber()) await this.#messageLog.appendMessages([message], { waitsForStorage: true });
      if (this.#queue.rules) this.#queue.firings.markAnnounced(ids, time);
    } catch {
      // Storage errors are reported elsewhere. The firings stay unannounced until `announceMissedEvents`.
    }
  }

  #publishFiringEvent(event: string, { id, rule, seq, reason }: FiringRecord, text: string, ids = [id]): void {
    this.#publish("triggers", { event, id, rule, seq, reason: reason ?? undefined, count: ids.length, text }, ids);
  }

  /** Publishes the events that were due while no rules were active, or when the previous `serve` ended. */
  announceMissedEvents(): void {
    const { firings } = this.#queue;
    for (const firing of firings.listUnannounced()) {
      if (expireFiring(firing, Date.now())) continue;
      this.handleTransition({ firing, prompt: firing.state === "pending" ? firings.getFiring(firing.id).prompt : "" });
    }
  }

  /** To be called whenever a server's state may have changed. A stop or a restart on request is not an outage. */
  handleServerStates(servers: Map<string, ServerState>): void {
    if (!this.#hasSubscriber()) return;
    for (const [server, { state, error }] of servers) {
      if (state === "connected" && this.#downServers.delete(server))
        this.#publish("servers", { event: "back", server, text: `Server ${server} is back.` });
      if (!DOWN_STATES.includes(state) || this.#downServers.has(server)) continue;
      this.#downServers.add(server);
      const reason = error?.message;
      this.#publish("servers", { event: "down", server, reason, text: `Server ${server} is down: ${reason}` });
    }
  }

  handleTransition({ firing, prompt = "" }: Transition): void {
    const { id, rule, state, server, channel, retryAt } = firing;
    const retry = this.#retries.get(rule);
    if (retry?.id === id && retryAt === null) {
      clearTimeout(retry.timer);
      this.#retries.delete(rule);
    }
    if (state !== "pending" && retryAt === null && !isDeadLetter(firing)) return;
    // An event about the firing of an event could repeat without end.
    if (channel === "triggers" && isSystemMessage({ serverName: server, channel })) return;
    if (state === "pending") {
      const question = `Rule ${rule} asks: ${truncateText(prompt, MAX_PROMPT_LENGTH, "…")}`;
      this.#publishFiringEvent(state, firing, `${question}\nAnswer: chatcli channels confirm ${id} yes|no`);
    } else if (retryAt === null) {
      this.#addToBurst(firing);
    } else if (!retry) {
      const text = `Run ${id} of rule ${rule} has been retrying for a minute: ${firing.reason}`;
      const timer = setTimeout(() => this.#publishFiringEvent("retrying", firing, text), RETRYING_REPORT_DELAY_MS);
      this.#retries.set(rule, { id, timer });
    }
  }

  #addToBurst(firing: FiringRecord): void {
    const key = `${firing.state} ${firing.rule}`;
    const burst = this.#bursts.getOrInsert(key, { firstFiring: firing, ids: new Set(), startTime: Date.now() });
    burst.ids.add(firing.id);
    clearTimeout(burst.timer);
    const delayMs = Math.min(BURST_QUIET_MS, burst.startTime + MAX_BURST_MS - Date.now());
    if (delayMs > 0) burst.timer = setTimeout(() => this.#publishBurst(key, burst), delayMs);
    else this.#publishBurst(key, burst);
  }

  #publishBurst(key: string, { firstFiring, ids, timer }: DeadLetterBurst): void {
    clearTimeout(timer);
    this.#bursts.delete(key);
    const { id, rule, state, reason } = firstFiring;
    const verb = state === "failed" || state === "expired" ? state : `was ${state}`;
    const text = `Run ${id} of rule ${rule} ${verb}: ${reason}`;
    this.#publishFiringEvent(state, firstFiring, ids.size > 1 ? `${text} (and ${ids.size - 1} more)` : text, [...ids]);
  }

  /** The next `serve` publishes the open bursts. */
  close(): void {
    for (const { timer } of [...this.#bursts.values(), ...this.#retries.values()]) clearTimeout(timer);
  }
}
