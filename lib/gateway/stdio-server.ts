import { isUtf8 } from "node:buffer";
import { parseMessages } from "../mcp/transport/message-parser.ts";
import { raceWithAbort, waitWithTimeout } from "../util/async/abort.ts";
import { createBatchQueue, deferToEndOfTick } from "../util/async/tick.ts";
import { AppError } from "../util/errors.ts";
import { MAX_PROTOCOL_MESSAGE_BYTES, readBoundedLines } from "../util/io/lines.ts";
import type { JsonPart } from "../util/json/raw-json.ts";
import { PARSE_ERROR } from "./errors.ts";
import type { Gateway } from "./gateway.ts";
import { serializeOutgoingMessage } from "./revisions.ts";
import { GatewaySession, type GatewaySessionOptions, type SendMessage } from "./session.ts";

export interface StdioGatewayOptions extends Pick<GatewaySessionOptions, "startPush"> {
  input: AsyncIterable<Buffer>;
  write(parts: JsonPart[]): Promise<void>;
  signal: AbortSignal;
}

/** The time that requests have to complete after the client has closed stdin. */
const DRAIN_TIMEOUT_MS = 5000;

/** Serves one client until `input` ends. */
export async function serveStdio(gateway: Gateway, options: StdioGatewayOptions): Promise<void> {
  const { input, write, signal, startPush } = options;
  let lastWrite = Promise.resolve();
  const enqueueLine = createBatchQueue<JsonPart[]>((lines) => {
    lastWrite = lastWrite.then(() => write(lines.flat()).catch(() => {}));
  });
  const send: SendMessage = (message) => enqueueLine([...serializeOutgoingMessage(message), "\n"]);
  const session = new GatewaySession(gateway, { sendNotification: send, startPush });
  const pendingResponses = new Set<Promise<unknown>>();

  function handleLine(line: Buffer): void {
    const messages = isUtf8(line) ? parseMessages(line) : undefined;
    if (!messages && line.toString().trim()) send({ error: { code: PARSE_ERROR, message: "Parse error" } });
    for (const message of messages ?? []) {
      const handled: Promise<unknown> = session
        .handleMessage(message, send)
        .then(() => pendingResponses.delete(handled));
      if (message.method !== "subscriptions/listen") pendingResponses.add(handled);
    }
  }

  try {
    for await (const lines of readBoundedLines(input, MAX_PROTOCOL_MESSAGE_BYTES)) {
      for (const { bytes, isTruncated } of lines) {
        if (isTruncated)
          throw new AppError("usage", "the client sent a message over the limit of 256 MiB", "Send less at a time.");
        handleLine(bytes);
      }
    }
    await raceWithAbort(waitWithTimeout(DRAIN_TIMEOUT_MS, Promise.all(pendingResponses)), signal);
  } finally {
    session.close();
    await new Promise<void>((resolve) => deferToEndOfTick(resolve));
    await lastWrite;
  }
}
