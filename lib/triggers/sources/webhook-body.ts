import type { IncomingMessage } from "node:http";
import { promisify } from "node:util";
import { brotliDecompress, gunzip, inflate, zstdDecompress } from "node:zlib";
import { getErrno, getErrorMessage } from "../../util/errors.ts";
import { tryParseJson } from "../../util/json/values.ts";
import { MAX_ITEM_COUNT } from "./source.ts";
import { getRequestHeader, type SignatureVerifier, WebhookError } from "./webhook-auth.ts";

const MAX_BODY_BYTES = 25 * 1024 * 1024;
/** A signed body over `MAX_BODY_BYTES` is hashed up to this size, to tell a refused delivery from a forged one. */
const MAX_HASHED_BYTES = 2 * MAX_BODY_BYTES;
/** The total size of the buffered bodies whose signature cannot be checked yet. */
const MAX_UNVERIFIED_BYTES = 128 * 1024 * 1024;
/** A body up to this size is accepted while `MAX_UNVERIFIED_BYTES` is exceeded. Most deliveries are smaller. */
const SMALL_BODY_BYTES = 64 * 1024;

const NDJSON_TYPE = /^application\/(x-)?(ndjson|jsonl|jsonlines)$/;
const DECOMPRESSORS = new Map<string, (bytes: Buffer, options: { maxOutputLength: number }) => Promise<Buffer>>([
  ["gzip", promisify(gunzip)],
  ["x-gzip", promisify(gunzip)],
  ["deflate", promisify(inflate)],
  ["br", promisify(brotliDecompress)],
  ["zstd", promisify(zstdDecompress)],
]);

type FormField = [name: string, value: unknown];

export function createBodyTooLargeError(): WebhookError {
  return new WebhookError(413, "the body is over the limit of 25 MiB");
}

/** Buffers the request bodies of one server, within the limits for each body and for all unverified ones. */
export class WebhookBodyReader {
  #unverifiedBytes = 0;

  /** Resolves to the raw body, or to undefined if it is too large. Without `verifier`, the request is authenticated. */
  readBody(request: IncomingMessage, verifier?: SignatureVerifier): Promise<Buffer | undefined> {
    const { promise, resolve, reject } = Promise.withResolvers<Buffer | undefined>();
    const maxReadBytes = verifier ? MAX_HASHED_BYTES : MAX_BODY_BYTES;
    if (Number(request.headers["content-length"]) > maxReadBytes) return Promise.reject(createBodyTooLargeError());
    const chunks: Buffer[] = [];
    let size = 0;
    const releaseChunks = (): void => {
      for (const chunk of chunks.splice(0)) if (verifier) this.#unverifiedBytes -= chunk.length;
    };
    const fail = (error: Error): void => {
      request.off("data", onData).resume();
      releaseChunks();
      reject(error);
    };
    const onData = (chunk: Buffer): void => {
      size += chunk.length;
      verifier?.update(chunk);
      if (size > maxReadBytes) fail(createBodyTooLargeError());
      else if (size > MAX_BODY_BYTES) releaseChunks();
      else if (verifier && size > SMALL_BODY_BYTES && this.#unverifiedBytes + chunk.length > MAX_UNVERIFIED_BYTES)
        fail(new WebhookError(503, "unverified bodies are over the limit of 128 MiB in total; retry later"));
      else {
        chunks.push(chunk);
        if (verifier) this.#unverifiedBytes += chunk.length;
      }
    };
    request.on("data", onData).on("error", fail).on("close", releaseChunks);
    request.on("end", () => {
      resolve(size > MAX_BODY_BYTES ? undefined : Buffer.concat(chunks));
      releaseChunks();
    });
    return promise;
  }
}

async function decompressBody(body: Buffer, contentEncoding: string): Promise<Buffer> {
  let bytes = body;
  for (const coding of (contentEncoding.toLowerCase().match(/[^\s,]+/g) ?? []).toReversed()) {
    if (coding === "identity") continue;
    const decompress = DECOMPRESSORS.get(coding);
    if (!decompress) throw new WebhookError(415, `the Content-Encoding "${coding}" is not gzip, deflate, br or zstd`);
    bytes = await decompress(bytes, { maxOutputLength: MAX_BODY_BYTES }).catch((error) => {
      if (getErrno(error) === "ERR_BUFFER_TOO_LARGE") throw createBodyTooLargeError();
      throw new WebhookError(400, `the body is not valid ${coding}: ${getErrorMessage(error)}`);
    });
  }
  return bytes;
}

/** Removes a byte order mark, and never replaces an invalid byte. */
function decodeText(bytes: Buffer, charset: string): string {
  const label = /^utf-16$/i.test(charset) && bytes[0] === 0xfe && bytes[1] === 0xff ? "utf-16be" : charset;
  try {
    return new TextDecoder(label as "utf-8", { fatal: true }).decode(bytes);
  } catch (error) {
    if (error instanceof RangeError) throw new WebhookError(415, `the charset "${charset}" is not supported`);
    throw new WebhookError(400, `the body is not ${charset} text`);
  }
}

/** `URLSearchParams` would ignore `charset`, and replace invalid bytes. */
function parseUrlEncodedForm(bytes: Buffer, charset: string): FormField[] {
  const decodeComponent = (encoded: string): string => {
    const toByte = (_: string, hex: string): string => String.fromCharCode(Number.parseInt(hex, 16));
    return decodeText(Buffer.from(encoded.replaceAll("+", " ").replace(/%([\da-f]{2})/gi, toByte), "latin1"), charset);
  };
  const pairs = bytes.toString("latin1").matchAll(/(?=[^&])([^&=]*)=?([^&]*)/g);
  return Array.from(pairs.take(MAX_ITEM_COUNT + 1), ([, name = "", value = ""]) => [
    decodeComponent(name),
    decodeComponent(value),
  ]);
}

async function parseMultipartForm(bytes: Buffer, contentType: string): Promise<FormField[]> {
  const response = new Response(bytes as Uint8Array<ArrayBuffer>, { headers: { "content-type": contentType } });
  const form = await response.formData().catch(() => {
    throw new WebhookError(400, "the body is not a valid multipart form");
  });
  return Array.from(form, ([name, value]) => [
    name,
    typeof value === "string" ? value : { filename: value.name, size: value.size },
  ]);
}

function isJsonContainer(text: unknown): text is string {
  return typeof text === "string" && /^\s*[[{]/.test(text) && tryParseJson(text) !== undefined;
}

/** The JSON in the field `payload`, or else an object of all fields, in which a repeated name has an array. */
function convertFormToJson(fields: FormField[]): string {
  if (fields.length > MAX_ITEM_COUNT)
    throw new WebhookError(413, `the form is over the limit of ${MAX_ITEM_COUNT} fields`);
  const entries = Array.from(
    Map.groupBy(fields, ([name]) => name),
    ([name, group]) => [name, group.length === 1 ? group[0]?.[1] : group.map(([, value]) => value)],
  );
  const form = Object.fromEntries(entries);
  return isJsonContainer(form.payload) ? form.payload : JSON.stringify(form);
}

function splitJsonLines(text: string): string[] {
  const matches = text.matchAll(/[^\r\n]+/g).filter(([line]) => line.trim() !== "");
  const lines = Array.from(matches.take(MAX_ITEM_COUNT + 1), ([line]) => line);
  if (lines.length > MAX_ITEM_COUNT)
    throw new WebhookError(413, `the body is over the limit of ${MAX_ITEM_COUNT} lines`);
  const invalidIndex = lines.findIndex((line) => tryParseJson(line) === undefined);
  if (invalidIndex >= 0) throw new WebhookError(400, `record ${invalidIndex + 1} of the body is not valid JSON`);
  return lines;
}

/** Decodes `body` as the headers of `request` declare. Returns one text, or one for each line of NDJSON. */
export async function decodeWebhookBody(request: IncomingMessage, body: Buffer): Promise<string[]> {
  const contentEncoding = getRequestHeader(request, "content-encoding");
  const bytes = contentEncoding ? await decompressBody(body, contentEncoding) : body;
  const contentType = getRequestHeader(request, "content-type") ?? "";
  const mediaType = contentType.replace(/;.*/, "").trim().toLowerCase();
  if (mediaType === "multipart/form-data") return [convertFormToJson(await parseMultipartForm(bytes, contentType))];
  const charset = /;\s*charset="?([^\s";]+)/i.exec(contentType)?.[1] ?? "UTF-8";
  const text = decodeText(bytes, charset);
  if (NDJSON_TYPE.test(mediaType)) return splitJsonLines(text);
  if (mediaType.includes("json") && tryParseJson(text) === undefined)
    throw new WebhookError(400, "the body is not valid JSON");
  // `curl -d` declares a form for any body, so JSON and text without a field stay as they are.
  const isForm = mediaType === "application/x-www-form-urlencoded" && text.includes("=") && !isJsonContainer(text);
  const isGitHubForm = text.startsWith("payload=") && getRequestHeader(request, "x-github-event");
  return [isForm || isGitHubForm ? convertFormToJson(parseUrlEncodedForm(bytes, charset)) : text];
}
