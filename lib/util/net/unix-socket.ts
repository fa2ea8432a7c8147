// Unix sockets on each runtime's own API. Loading node:net would double the time of a warm call, and it copies each
// large write.

import { IS_DENO } from "../version.ts";

/** One end of a Unix socket. */
export interface UnixSocket {
  /**
   * Resolves when the operating system has accepted all of `bytes`, which then survive this process. Returns undefined
   * if it already has.
   */
  write(bytes: Uint8Array): Promise<void> | undefined;
  close(): void;
}

export interface SocketEvents {
  /** Set when the connection is open. */
  socket?: UnixSocket;
  handleData(chunk: Buffer): void;
  handleClose(): void;
}

/** Stops accepting connections, and deletes the socket's path. */
export type StopListening = () => Promise<void>;

export async function connectUnixSocket(path: string, events: SocketEvents): Promise<void> {
  if (IS_DENO) return (await import("./deno-socket.ts")).connectDenoSocket(path, events);
  await Bun.connect({ unix: path, socket: createBunHandlers(() => events) });
}

/** Calls `acceptConnection` for each client. A connection whose `handleData` throws is closed. */
export async function listenOnUnixSocket(path: string, acceptConnection: () => SocketEvents): Promise<StopListening> {
  if (IS_DENO) return (await import("./deno-socket.ts")).listenOnDenoSocket(path, acceptConnection);
  const handleData = (socket: Bun.Socket<BunConnection>, chunk: Buffer): void => {
    try {
      socket.data.events.handleData(chunk);
    } catch {
      socket.terminate();
    }
  };
  const listener = Bun.listen({ unix: path, socket: { ...createBunHandlers(acceptConnection), data: handleData } });
  return async () => listener.stop();
}

function createBunHandlers(getEvents: () => SocketEvents): Bun.SocketHandler<BunConnection> {
  return {
    open: (socket) => {
      socket.data = new BunConnection(socket, getEvents());
    },
    data: (socket, chunk) => socket.data.events.handleData(chunk),
    drain: (socket) => socket.data.writeBacklog(),
    close: (socket) => socket.data.handleClose(),
  };
}

class BunConnection implements UnixSocket {
  readonly events: SocketEvents;
  readonly #socket: Bun.Socket<BunConnection>;
  readonly #backlog: Uint8Array[] = [];
  #drained?: PromiseWithResolvers<void>;

  constructor(socket: Bun.Socket<BunConnection>, events: SocketEvents) {
    this.#socket = socket;
    this.events = events;
    events.socket = this;
  }

  write(bytes: Uint8Array): Promise<void> | undefined {
    if (this.#backlog.push(bytes) === 1) this.writeBacklog();
    if (this.#backlog.length > 0) this.#drained ??= Promise.withResolvers();
    return this.#drained?.promise;
  }

  close(): void {
    this.#socket.end();
  }

  writeBacklog(): void {
    const backlog = this.#backlog;
    for (let bytes = backlog[0]; bytes; bytes = backlog[0]) {
      const writtenBytes = this.#socket.write(bytes);
      if (writtenBytes >= 0 && writtenBytes < bytes.length) {
        backlog[0] = bytes.subarray(writtenBytes);
        return;
      }
      backlog.shift();
    }
    this.#drained?.resolve();
    this.#drained = undefined;
  }

  handleClose(): void {
    this.#drained?.resolve();
    this.events.handleClose();
  }
}
