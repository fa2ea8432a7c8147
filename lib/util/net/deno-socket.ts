import { setTimeout as sleep } from "node:timers/promises";
import type { SocketEvents, StopListening } from "./unix-socket.ts";

interface DenoConnection {
  readable: AsyncIterable<Uint8Array>;
  write(bytes: Uint8Array): Promise<number>;
  closeWrite(): Promise<void>;
}

interface DenoAddress {
  transport: "unix";
  path: string;
}

declare const Deno: {
  connect(address: DenoAddress): Promise<DenoConnection>;
  listen(address: DenoAddress): { accept(): Promise<DenoConnection>; close(): void };
};

/** The delay after a failed `accept`, as when the process has no free descriptor. */
const ACCEPT_RETRY_DELAY_MS = 10;

/** Avoids node:net, which drops unread input after a failed write. That input may report that a call was sent. */
export async function connectDenoSocket(path: string, events: SocketEvents): Promise<void> {
  attachConnection(await Deno.connect({ transport: "unix", path }), events);
}

export function listenOnDenoSocket(path: string, acceptConnection: () => SocketEvents): StopListening {
  const listener = Deno.listen({ transport: "unix", path });
  let isListening = true;
  const acceptConnections = async (): Promise<void> => {
    while (isListening) {
      const connection = await listener.accept().catch(() => sleep(ACCEPT_RETRY_DELAY_MS));
      if (connection) attachConnection(connection, acceptConnection());
    }
  };
  const acceptLoop = acceptConnections();
  return () => {
    isListening = false;
    listener.close();
    // Deno deletes the path only when the pending `accept` has ended.
    return acceptLoop;
  };
}

function attachConnection(connection: DenoConnection, events: SocketEvents): void {
  const readUntilClosed = async (): Promise<void> => {
    for await (const { buffer, byteOffset, length } of connection.readable) {
      events.handleData(Buffer.from(buffer, byteOffset, length));
    }
  };
  const writeAll = async (bytes: Uint8Array): Promise<void> => {
    for (let offset = 0; offset < bytes.length;) offset += await connection.write(bytes.subarray(offset));
  };
  let lastOperation = Promise.resolve();
  const enqueueOperation = (operation: () => Promise<void>): Promise<void> => {
    lastOperation = lastOperation.then(operation).catch(() => {});
    return lastOperation;
  };
  readUntilClosed()
    .catch(() => {})
    .then(() => events.handleClose());
  events.socket = {
    write: (bytes) => enqueueOperation(() => writeAll(bytes)),
    close: () => void enqueueOperation(() => connection.closeWrite()),
  };
}
