import { hash, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import type { IncomingMessage, Server } from "node:http";
import type { AddressInfo } from "node:net";
import { AppError, getErrorMessage } from "../errors.ts";

export interface ListenAddress {
  host: string;
  port: number;
}

/** Parses `[host:]port`. The default host is loopback. */
export function parseListenAddress(text: string): ListenAddress {
  const [, ipv6Host, namedHost, port] = /^(?:(?:\[([\da-f:.]+)\]|([\w.-]+)):)?(\d{1,5})$/i.exec(text) ?? [];
  if (port && Number(port) < 65_536) return { host: ipv6Host ?? namedHost ?? "127.0.0.1", port: Number(port) };
  throw new AppError("usage", `cannot listen on ${JSON.stringify(text)}`, "Give a port, or host:port.");
}

/** Returns the server's origin, with its actual port. */
export async function startListening(server: Server, { host, port }: ListenAddress): Promise<string> {
  const urlHost = host.includes(":") ? `[${host}]` : host;
  try {
    await once(server.listen(port, host), "listening");
  } catch (error) {
    const hint = "Stop what uses that port, or choose another address.";
    throw new AppError("unreachable", `cannot listen on ${urlHost}:${port}: ${getErrorMessage(error)}`, hint);
  }
  return `http://${urlHost}:${(server.address() as AddressInfo).port}`;
}

/** Reads a request's body. Resolves to undefined once it exceeds `maxBytes`, leaving the socket open for a 413. */
export function readRequestBody(request: IncomingMessage, maxBytes: number): Promise<Buffer | undefined> {
  return new Promise((resolve, reject) => {
    if (Number(request.headers["content-length"]) > maxBytes) return resolve(undefined);
    const chunks: Buffer[] = [];
    let totalBytes = 0;
    request.on("data", (chunk: Buffer) => {
      totalBytes += chunk.length;
      if (totalBytes > maxBytes) resolve(undefined);
      else chunks.push(chunk);
    });
    request.on("end", () => resolve(Buffer.concat(chunks))).on("error", reject);
  });
}

/** Compares in constant time. */
export function isSameSecret(candidate: string, secret: string): boolean {
  return timingSafeEqual(hash("sha256", candidate, "buffer"), hash("sha256", secret, "buffer"));
}
