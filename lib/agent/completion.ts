import type {
  ChatCompletionMessageFunctionToolCall,
  ChatCompletionMessageParam,
} from "openai/resources/chat/completions";
import { isObject, type JsonObject } from "../util/json/values.ts";

export type ChatMessage = ChatCompletionMessageParam;
export type ModelToolCall = ChatCompletionMessageFunctionToolCall;

/** The fields that arrive as fragments to concatenate. Any other, such as an id or a signature, is repeated whole. */
const FRAGMENTED_FIELD = /^(content|refusal|reasoning.*|text|thinking|summary|arguments)$/;

/** Whether array element `item` is a further fragment of the element `last`. */
function isContinuation(last: unknown, item: JsonObject): last is JsonObject {
  if (!isObject(last) || last.type !== item.type || last.index !== item.index) return false;
  return Object.keys(item).some((key) => FRAGMENTED_FIELD.test(key));
}

function toContentParts(content: unknown): unknown[] {
  if (Array.isArray(content)) return content;
  return content ? [{ type: "text", text: content }] : [];
}

/** Merges the fields of `delta` into `target`, including provider-specific ones. */
function mergeDelta(target: JsonObject, delta: JsonObject): void {
  for (const [key, value] of Object.entries(delta)) {
    const previous = target[key];
    if (value === null || value === undefined || key === "__proto__") continue;
    if (Array.isArray(value) || Array.isArray(previous)) {
      const items = toContentParts(previous);
      for (const item of toContentParts(value)) {
        const last = items.at(-1);
        if (isObject(item) && isContinuation(last, item)) mergeDelta(last, item);
        else items.push(item);
      }
      target[key] = items;
    } else if (isObject(previous) && isObject(value)) mergeDelta(previous, value);
    else if (typeof previous === "string" && FRAGMENTED_FIELD.test(key)) target[key] = previous + value;
    else target[key] = value === "" ? (previous ?? "") : value;
  }
}

/** One assistant message, assembled from the deltas of a stream. */
export class CompletionAccumulator {
  text = "";
  readonly calls: ModelToolCall[] = [];
  /** The stream's `finish_reason`, or undefined if it ended without one. */
  finishReason?: string;
  readonly #fields: JsonObject = {};
  readonly #callsByIndex = new Map<unknown, ModelToolCall>();
  readonly #turn: number;

  constructor(turn: number) {
    this.#turn = turn;
  }

  /** Merges a delta, and returns the text in it that is for the user. */
  addDelta({ tool_calls: calls, ...fields }: JsonObject): string {
    const parts = toContentParts(fields.content || fields.refusal).filter(isObject);
    const text = parts.map((part) => (part.type === "text" ? part.text : "")).join("");
    this.text += text;
    mergeDelta(this.#fields, fields);
    for (const call of toContentParts(calls).filter(isObject)) this.#addCall(call);
    return text;
  }

  #addCall({ index, ...delta }: JsonObject): void {
    let call = this.#callsByIndex.get(index);
    // Some endpoints give every call the same index, and distinguish them only by id.
    if (!call || (delta.id && delta.id !== call.id)) {
      call = { id: `call_${this.#turn}_${this.calls.length}`, type: "function", function: { name: "", arguments: "" } };
      this.#callsByIndex.set(index, call);
      this.calls.push(call);
    }
    mergeDelta(call as unknown as JsonObject, delta);
  }

  /** The message to send back. Gemini and DeepSeek refuse the next turn if their own fields are missing from it. */
  get message(): ChatMessage {
    return { content: null, ...this.#fields, role: "assistant", tool_calls: this.calls };
  }
}
