// Schemas for every message that a daemon accepts on its socket. Keys that are not listed are dropped.

import * as v from "valibot";
import {
  CALLBACK_KINDS,
  type CallbackName,
  type ClientIdentity,
  PROTOCOL_VERSION,
  type RequestEnvelope,
} from "../protocol/ipc.ts";
import type { ApiMethod } from "../protocol/routes.ts";
import { AppError } from "../util/errors.ts";
import { isObject, type JsonObject } from "../util/json/values.ts";
import type { ProcessAttributes } from "../util/process/attributes.ts";

function isStringMap(value: unknown): boolean {
  return isObject(value) && Object.values(value).every((item) => typeof item === "string");
}

const optionalBoolean = v.optional(v.boolean());
const optionalString = v.optional(v.string());
const absolutePath = v.pipe(v.string(), v.startsWith("/"));
// These two pass their input through, because valibot's copy would omit keys such as "constructor".
const jsonObject = v.custom<JsonObject>(isObject);
const stringMap = v.custom<Record<string, string>>(isStringMap);

const HANDSHAKE_SCHEMA = v.object({
  identity: v.object({
    caller: v.object({
      env: stringMap,
      cwd: absolutePath,
      umask: v.pipe(v.number(), v.integer(), v.minValue(0), v.maxValue(0o777)),
      confinement: v.custom<ProcessAttributes>(isStringMap),
      home: absolutePath,
      configFile: v.optional(absolutePath),
      session: optionalString,
    }),
    role: v.object({ caller: v.string(), model: v.boolean(), yolo: optionalBoolean }),
    shared: optionalBoolean,
  }),
});

const target = v.union([
  v.string(),
  v.object({ url: v.string(), headers: stringMap }),
  v.object({ command: v.string(), args: v.array(v.string()) }),
]);
const argumentPair = v.union([
  v.object({ key: v.string(), text: v.string() }),
  v.object({ key: v.string(), json: v.unknown() }),
]);
const declineReason = v.object({
  message: v.string(),
  hint: v.string(),
  commandOutputs: v.optional(v.object({ keyId: v.string(), values: v.array(v.string()) })),
});
const routingFields = { resolveMode: v.optional(v.picklist(["existing", "any"])), declined: v.optional(declineReason) };
const serverFields = { ...routingFields, target, timeoutMs: v.optional(v.number()) };
const originFields = { client: optionalString, clientName: optionalString, meta: v.optional(jsonObject) };
const dataFields = { ...serverFields, ...originFields, hasAnswers: optionalBoolean, raw: optionalBoolean };
const callRequest = v.object({
  ...dataFields,
  tool: v.string(),
  args: jsonObject,
  pairs: v.optional(v.array(argumentPair)),
  unchecked: optionalBoolean,
  exact: optionalBoolean,
});
const firingSelection = v.object({ ids: v.optional(v.array(v.number())), rule: optionalString });

const REQUEST_SCHEMAS: Record<ApiMethod, v.GenericSchema<object>> = {
  listServers: v.object(routingFields),
  listTools: v.object(serverFields),
  callTool: callRequest,
  previewCall: callRequest,
  listItems: v.object({ ...serverFields, kind: v.picklist(["resources", "resourceTemplates", "prompts"]) }),
  forwardRequest: v.object({
    ...dataFields,
    // Any other MCP method would bypass the permission rules.
    method: v.picklist(["resources/read", "prompts/get", "completion/complete"]),
    params: jsonObject,
  }),
  watchResource: v.object({ ...serverFields, uri: v.string() }),
  authorizeBuiltInCall: v.object({ ...originFields, tool: v.string(), args: jsonObject }),
  recordRejectedCall: v.object({ ...originFields, tool: v.string(), errorCode: v.string() }),
  getStatus: v.object({ ...routingFields, target: v.optional(target), probe: optionalBoolean }),
  describeServer: v.object(serverFields),
  startServer: v.object(serverFields),
  stopServer: v.object(serverFields),
  restartServer: v.object(serverFields),
  stopOwnInstances: v.object({}),
  streamLogs: v.object({ ...serverFields, follow: v.boolean() }),
  getActivity: v.object({}),
  reloadConfig: v.object({}),
  syncTriggers: v.object({ reload: optionalBoolean }),
  runMessage: v.object({ seq: v.number() }),
  retry: firingSelection,
  dismiss: firingSelection,
  ack: v.object({
    seq: v.optional(v.number()),
    consumer: optionalString,
    session: optionalString,
    channel: optionalString,
  }),
  deleteConsumer: v.object({ consumer: v.string() }),
  clear: v.object({}),
  confirm: v.object({ id: v.number(), isAccepted: v.boolean() }),
  pause: v.object({ isPaused: v.boolean(), rule: optionalString, durationMs: v.optional(v.number()) }),
  send: v.object({
    serverName: v.string(),
    channel: v.string(),
    contents: v.array(v.string()),
    metadata: v.optional(stringMap),
  }),
};

const CALLBACK_NAMES_SCHEMA = v.array(v.picklist(Object.keys(CALLBACK_KINDS) as CallbackName[]));

function parseWithSchema<Output>(schema: v.GenericSchema<unknown, Output>, input: unknown): Output {
  const result = v.safeParse(schema, input);
  if (result.success) return result.output;
  const path = v.getDotPath(result.issues[0]) ?? "top level";
  throw new AppError("usage", `the daemon refused a malformed request (${path})`, "Nothing was done.");
}

/** Parses a connection's first request. Throws if it is not a handshake of this `PROTOCOL_VERSION`. */
export function parseHandshake(method: string, params: unknown): ClientIdentity {
  if (method === "open" && isObject(params) && params.contract === PROTOCOL_VERSION) {
    return parseWithSchema(HANDSHAKE_SCHEMA, params).identity;
  }
  const hint = "Restart it: chatcli serve --stop, then chatcli serve --detach";
  throw new AppError("unreachable", "the running serve is from another version of chatcli", hint);
}

export function parseRequestEnvelope(method: string, params: unknown): RequestEnvelope {
  const schema = Object.hasOwn(REQUEST_SCHEMAS, method) ? REQUEST_SCHEMAS[method as ApiMethod] : v.never();
  const { request, callbacks } = parseWithSchema(jsonObject, params);
  return { request: parseWithSchema(schema, request), callbacks: parseWithSchema(CALLBACK_NAMES_SCHEMA, callbacks) };
}
