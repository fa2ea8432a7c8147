import OpenAI from "openai";
import type { AgentSettings } from "../config/file/settings.ts";
import { createRedactor, redactUrl } from "../config/secrets/redactor.ts";
import type { Tool } from "../protocol/mcp.ts";
import { replaceLoneSurrogates } from "../schema/sanitize.ts";
import { AppError, getErrorMessage } from "../util/errors.ts";
import { type JsonObject, toText } from "../util/json/values.ts";
import { createFetch, diagnoseFetchError } from "../util/net/fetch.ts";
import type { Env } from "../util/process/caller.ts";
import { type ChatMessage, CompletionAccumulator } from "./completion.ts";

const OPENAI_ORIGIN = "https://api.openai.com";

const MODEL_SETUP_HINT =
  'Name a model and its endpoint in config.toml:\n[agent]\nmodel = "your-model"\nbase_url = "http://localhost:11434/v1"';

/**
 * The SDK adds headers from the environment, such as `OPENAI_CUSTOM_HEADERS`, which may hold credentials for OpenAI.
 * Any other endpoint therefore gets only the headers that are set here.
 */
function createModelFetch(env: Env, isOpenAi: boolean, apiKey: string | undefined): typeof fetch {
  const sendRequest = createFetch(env);
  const ownHeaders: Record<string, string> = { accept: "application/json", "content-type": "application/json" };
  if (apiKey) ownHeaders.authorization = `Bearer ${apiKey}`;
  const fetchFromModel = (url: string, init: RequestInit): Promise<Response> => {
    const body = replaceLoneSurrogates(String(init.body));
    return sendRequest(url, { ...init, body, headers: isOpenAi ? init.headers : ownHeaders });
  };
  return fetchFromModel as typeof fetch;
}

/** A client of an OpenAI-compatible Chat Completions endpoint. */
export class ModelClient {
  readonly #client: OpenAI;
  readonly #modelName: string;
  readonly #displayUrl: string;
  readonly #apiKeyVariable?: string;
  readonly #redact: (text: string) => string;

  constructor({ model, base_url: baseURL = `${OPENAI_ORIGIN}/v1`, api_key_env }: AgentSettings, env: Env) {
    if (!model) throw new AppError("config", "no agent is configured", MODEL_SETUP_HINT);
    if (!URL.canParse(baseURL)) {
      const hint = "Write the whole address, such as http://localhost:11434/v1.";
      throw new AppError("config", "[agent] base_url is not a URL", hint);
    }
    const isOpenAi = new URL(baseURL).origin === OPENAI_ORIGIN;
    this.#apiKeyVariable = api_key_env ?? (isOpenAi ? "OPENAI_API_KEY" : undefined);
    const apiKey = this.#apiKeyVariable ? env[this.#apiKeyVariable] : undefined;
    if (this.#apiKeyVariable && !apiKey) {
      const hint = "Export it, or name another variable in [agent] api_key_env.";
      throw new AppError("config", `the agent's key, ${this.#apiKeyVariable}, is not set`, hint);
    }
    this.#modelName = model;
    this.#displayUrl = redactUrl(baseURL);
    this.#redact = createRedactor([apiKey ?? ""]);
    this.#client = new OpenAI({
      baseURL,
      apiKey: apiKey || "none",
      organization: null,
      project: null,
      logLevel: "off",
      fetch: createModelFetch(env, isOpenAi, apiKey),
    });
  }

  /** Requests one completion, and passes its text to `onText` as it arrives. `tools` must be sanitized. */
  async streamCompletion(
    messages: ChatMessage[],
    tools: Tool[],
    signal: AbortSignal,
    onText: (text: string) => unknown,
  ): Promise<CompletionAccumulator> {
    const functions = tools.map(({ name, description, inputSchema }) => ({
      type: "function" as const,
      function: { name, description: toText(description), parameters: inputSchema as JsonObject },
    }));
    const request = { model: this.#modelName, messages, tools: functions.length > 0 ? functions : undefined };
    const completion = new CompletionAccumulator(messages.length);
    try {
      const chunks = await this.#client.chat.completions.create({ ...request, stream: true }, { signal });
      for await (const { choices } of chunks) {
        const { delta, finish_reason } = choices?.[0] ?? {};
        completion.finishReason = finish_reason ?? completion.finishReason;
        const text = completion.addDelta({ ...delta });
        if (text) await onText(text);
      }
    } catch (error) {
      signal.throwIfAborted();
      throw this.#convertError(error);
    }
    signal.throwIfAborted();
    return completion;
  }

  #convertError(error: unknown): AppError {
    if (error instanceof AppError) return error;
    if (error instanceof OpenAI.APIConnectionError) {
      const message = `cannot reach the model at ${this.#displayUrl}: ${diagnoseFetchError(error.cause).reason}`;
      return new AppError("unreachable", message, "Check [agent] base_url in config.toml.", error);
    }
    const message = `the model at ${this.#displayUrl} failed: ${this.#redact(getErrorMessage(error))}`;
    const status = error instanceof OpenAI.APIError ? error.status : undefined;
    if (status !== 401 && status !== 403)
      return new AppError("model-error", message, "Check [agent] model in config.toml, or try again.");
    const hint = this.#apiKeyVariable
      ? `Check the key in ${this.#apiKeyVariable}.`
      : "Name its key's variable in [agent] api_key_env.";
    return new AppError("login-needed", message, hint);
  }
}
