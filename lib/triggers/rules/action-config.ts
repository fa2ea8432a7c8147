import type { Node } from "jsonc-parser";
import type { ListItemReader } from "../../config/file/list-item-reader.ts";
import { isObject } from "../../util/json/values.ts";
import type { ToolCallConfig } from "../sources/source-config.ts";
import { ACTION_SCHEMA, CALL_ACTION_SCHEMA, POST_ACTION_SCHEMA } from "./schemas.ts";
import { checkTemplates, isMessageField, listPlaceholders } from "./template.ts";

export interface PostConfig {
  url: string;
  headers: Record<string, string>;
  body?: unknown;
}

/** A rule's `action`. Exactly one property is set. */
export interface ActionConfig {
  run?: string[];
  call?: ToolCallConfig;
  post?: PostConfig;
}

/** Reports a message field in `texts`: a message must never select a program's arguments, a tool or a URL. */
function rejectTemplates(
  reader: ListItemReader,
  node: Node | undefined,
  location: string,
  texts: string[],
  hint: string,
): void {
  // Other braces are allowed, since programs such as docker have templates of their own.
  const field = texts.flatMap(listPlaceholders).find(isMessageField);
  if (field) reader.addError(node, `{{${field}}} is not allowed in ${location}`, hint);
}

function readRunAction(reader: ListItemReader, node: Node, argv: string[]): string[] {
  if (!argv[0]) reader.addError(node, "run names no program", 'Write it as ["program", "argument"].');
  const hint = "The message is JSON on stdin, and in CHATCLI_CONTENT, CHATCLI_SERVER, CHATCLI_CHANNEL and CHATCLI_SEQ.";
  rejectTemplates(reader, node, "run", argv, hint);
  return argv;
}

function readCallAction(reader: ListItemReader, node: Node): ToolCallConfig {
  const { values, nodes } = reader.readFields(CALL_ACTION_SCHEMA, node);
  const { server = "", tool = "" } = values;
  rejectTemplates(reader, node, "the server or the tool", [server, tool], 'Templates fill only "args".');
  checkTemplates(reader, nodes.args);
  const args = reader.getExactValue(nodes.args);
  return { server, tool, args: isObject(args) ? args : {} };
}

function readPostAction(reader: ListItemReader, node: Node): PostConfig {
  const { values, nodes } = reader.readFields(POST_ACTION_SCHEMA, node);
  const { url = "", headers = {} } = values;
  const hint = 'Templates fill only "body".';
  rejectTemplates(reader, nodes.url, "the url", [url], hint);
  rejectTemplates(reader, nodes.headers, "headers", Object.entries(headers).flat(), hint);
  if (url && !/^(https?:\/\/|\$\{)/i.test(url))
    reader.addError(nodes.url, "the url is not an http or https URL", "Write it as https://…, or as ${VAR}.");
  checkTemplates(reader, nodes.body);
  const body = reader.getExactValue(nodes.body);
  if (JSON.stringify(body)?.includes("${"))
    reader.addWarning(nodes.body, "${…} is not expanded in the body", "Variables expand only in the url and headers.");
  return { url, headers, body };
}

export function readActionConfig(reader: ListItemReader, node: Node): ActionConfig {
  const { values, nodes } = reader.readFields(ACTION_SCHEMA, node);
  reader.requireOneOf(["run", "call", "post"], nodes, node);
  return {
    run: nodes.run && values.run && readRunAction(reader, nodes.run, values.run),
    call: nodes.call && readCallAction(reader, nodes.call),
    post: nodes.post && readPostAction(reader, nodes.post),
  };
}
