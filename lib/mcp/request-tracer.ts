import { isRequest, type JsonRpcMessage, LOG_LEVEL_META_KEY } from "../protocol/json-rpc.ts";
import { raceWithAbort, sleepUntilAborted, waitWithTimeout } from "../util/async/abort.ts";
import { BoundedQueue } from "../util/async/bounded-queue.ts";
import { isObject, toText } from "../util/json/values.ts";
import { truncateText } from "../util/text/truncate.ts";
import { IS_DENO } from "../util/version.ts";
import type { Connection, TrafficEvent } from "./connection.ts";
import type { ServerLogBuffer } from "./server-log-buffer.ts";
import { redactJson } from "./transport/message-parser.ts";

/** The destination of one request's lines. The next lines are written after `write` has resolved. */
interface LogSink {
  signal: AbortSignal;
  write(lines: string[]): Promise<void> | undefined;
}

/** The instance whose requests are traced. */
interface TracedInstance {
  readonly name: string;
  readonly log: ServerLogBuffer;
  readonly activeRequestCount: number;
}

const MAX_LINE_LENGTH = 100_000;
/** The total length of the lines that may be queued for a slow reader. Further lines are skipped. */
const MAX_QUEUED_LENGTH = 8_000_000;
/** Stderr is a separate pipe, so a request's last lines can be read after its response, most of all on Deno. */
const STDERR_DRAIN_MS = IS_DENO ? 100 : 5;
const SET_LEVEL_TIMEOUT_MS = 1000;

function formatLogMessage(message: JsonRpcMessage | undefined): string {
  const { level, logger, data } = message?.params ?? {};
  // FastMCP wraps each message in `{msg, extra}`, and `extra` is usually empty.
  const text = isObject(data) && typeof data.msg === "string" && !data.extra ? data.msg : toText(data);
  return `${toText(level)}${logger ? ` ${toText(logger)}` : ""}: ${text}`;
}

/**
 * Reports an instance's activity during one caller's requests: its stderr and log messages (`--verbose`), or its stderr
 * and all traffic (`--trace`). Output that identifies no request is reported only while there is no other caller.
 */
export class RequestTracer {
  readonly #instance: TracedInstance;
  readonly #owner: object;
  readonly #includesTraffic: boolean;
  readonly #startedAt = performance.now();
  /** One sink for each of the caller's requests. The oldest receives the lines. */
  readonly #sinks: LogSink[] = [];
  /** The direction and id of each request that was reported, so that its response is reported too. */
  readonly #reportedRequests = new WeakMap<Connection, Set<string>>();
  readonly #connectionsWithLogging = new WeakSet<Connection>();
  readonly #lineQueue = new BoundedQueue<string>({
    write: (lines) => this.#writeLines(lines),
    maxSize: MAX_QUEUED_LENGTH,
    getSize: (line) => line.length + 1,
    overflowMarker: "(lines were dropped, since the output queue was full)",
  });
  #ownRequestCount = 0;
  #hasReportedOmission = false;

  constructor(instance: TracedInstance, owner: object, includesTraffic: boolean) {
    this.#instance = instance;
    this.#owner = owner;
    this.#includesTraffic = includesTraffic;
  }

  /** Writes to `sink` until `runRequest` settles. It must count once in the instance's `activeRequestCount`. */
  async traceRequest<Result>(sink: LogSink, runRequest: () => Promise<Result>): Promise<Result> {
    const { log } = this.#instance;
    this.#sinks.push(sink);
    log.lineListeners.add(this.#onLogLine);
    log.tracers.add(this.#onTraffic);
    this.#ownRequestCount++;
    try {
      return await runRequest();
    } finally {
      this.#ownRequestCount--;
      await sleepUntilAborted(STDERR_DRAIN_MS, sink.signal);
      await raceWithAbort(this.#lineQueue.flush(), sink.signal).catch(() => {});
      this.#sinks.splice(this.#sinks.indexOf(sink), 1);
      if (this.#sinks.length === 0) {
        log.lineListeners.delete(this.#onLogLine);
        log.tracers.delete(this.#onTraffic);
      }
    }
  }

  /** Sets a legacy server's log level to `debug`, unless `serve` has set a level to record its messages. */
  async enableServerLogging(connection: Connection, signal: AbortSignal): Promise<void> {
    const isRecorded = LOG_LEVEL_META_KEY in connection.callTracker.modernMeta;
    if (connection.isModern || isRecorded || this.#connectionsWithLogging.has(connection)) return;
    this.#connectionsWithLogging.add(connection);
    if (!connection.client.getServerCapabilities()?.logging) return;
    const request = connection.sendRequest("logging/setLevel", { level: "debug" }, { signal });
    await waitWithTimeout(SET_LEVEL_TIMEOUT_MS, request);
  }

  readonly #onLogLine = (line: string): void => {
    if (this.#canReportUnattributed()) this.#enqueueLine(this.#includesTraffic ? `| ${line}` : line);
  };

  readonly #onTraffic = (traffic: TrafficEvent): void => {
    const { connection, kind, message, status } = traffic;
    if (!this.#includesTraffic && message?.method !== "notifications/message") return;
    if (!this.#isOwnTraffic(traffic)) return;
    const redactedMessage = redactJson(message, connection.redactSecrets);
    if (status) this.#enqueueLine(connection.redactSecrets(status));
    else if (!this.#includesTraffic) this.#enqueueLine(formatLogMessage(redactedMessage));
    else this.#enqueueLine(`${kind === "sent" ? "->" : "<-"} ${JSON.stringify(redactedMessage)}`);
  };

  /** Whether this is the instance's only caller. The first time that it is not, reports that output is omitted. */
  #canReportUnattributed(): boolean {
    if (this.#instance.activeRequestCount <= this.#ownRequestCount) return true;
    if (!this.#hasReportedOmission)
      this.#enqueueLine("(another caller is using this server, so output that may be theirs is omitted)");
    this.#hasReportedOmission = true;
    return false;
  }

  #isOwnTraffic({ connection, kind, message, relatedRequest }: TrafficEvent): boolean {
    const reportedRequests = this.#reportedRequests.getOrInsertComputed(connection, () => new Set());
    const [direction, oppositeDirection] = kind === "received" ? ["received", "sent"] : ["sent", "received"];
    const { id, method, params } = message ?? {};
    if (!method && id !== undefined) return reportedRequests.has(`${oppositeDirection} ${id}`);
    if (method === "notifications/cancelled") return reportedRequests.has(`${direction} ${params?.requestId}`);
    // Over SSE, a request's HTTP status can arrive after its response, when it no longer has an owner.
    if (kind === "status" && id !== undefined) return reportedRequests.has(`sent ${id}`);
    const owner = connection.callTracker.findOwner(relatedRequest ?? message);
    const isOwn = owner === undefined ? this.#canReportUnattributed() : owner === this.#owner;
    if (isOwn && message && isRequest(message)) reportedRequests.add(`${direction} ${id}`);
    return isOwn;
  }

  #enqueueLine(text: string): void {
    const elapsed = this.#includesTraffic ? ` ${((performance.now() - this.#startedAt) / 1000).toFixed(3)}s` : "";
    this.#lineQueue.push(`[${this.#instance.name}${elapsed}] ${truncateText(text, MAX_LINE_LENGTH, "…")}`);
  }

  async #writeLines(lines: string[]): Promise<void> {
    const [sink] = this.#sinks;
    if (sink) await raceWithAbort(Promise.resolve(sink.write(lines)), sink.signal);
  }
}
