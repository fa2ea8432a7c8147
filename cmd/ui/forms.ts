import type { Approval, ApprovalRequest } from "../../lib/protocol/api.ts";
import {
  coerceArguments,
  collectTypes,
  getEnumValues,
  getItemBranches,
  getParameters,
  getRequiredNames,
} from "../../lib/schema/introspect.ts";
import { findSchemaError } from "../../lib/schema/validate.ts";
import { AppError } from "../../lib/util/errors.ts";
import type { ArgumentPair } from "../../lib/util/json/user-input.ts";
import { type JsonObject, toText } from "../../lib/util/json/values.ts";
import { escapeControls, toSingleLine } from "../../lib/util/text/display.ts";
import type { Terminal } from "./terminal.ts";

const DECLINE_RESPONSE = { action: "decline" };

export function promptApproval(ui: Terminal, { tool, args, rule }: ApprovalRequest): Promise<Approval> {
  return ui.runDialog(async () => {
    const formattedArgs = JSON.stringify(args, null, 2).split("\n").map(escapeControls).join("\n  ");
    ui.printNotice(
      `${escapeControls(tool)} needs approval${rule === "default" ? "" : ` (${rule})`}. Its arguments:\n  ${formattedArgs}`,
    );
    const response = (await ui.promptLine("Allow it? [o]nce, for this [s]ession, or [N]o: ")) ?? "";
    if (/^(o|once|y|yes)$/i.test(response)) return "once";
    return /^(s|session)$/i.test(response) ? "session" : "no";
  });
}

function getDefaultValues(schema: unknown): JsonObject {
  const entries = [...getParameters(schema)].map(([key, [property]]) => [key, property?.default]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

/** Merges `answers` over `defaults`. Returns the validation error's text if the result does not match `schema`. */
function createFormContent(answers: ArgumentPair[], schema: unknown, defaults?: JsonObject): JsonObject | string {
  try {
    const content = { ...defaults, ...coerceArguments(answers, schema) };
    return findSchemaError(schema, content)?.problem ?? content;
  } catch (error) {
    if (!(error instanceof AppError)) throw error;
    return error.message;
  }
}

/** Prompts until the value is valid. Returns undefined for a skipped field, and null at the end of the input. */
async function promptField(
  ui: Terminal,
  key: string,
  branches: JsonObject[],
  required: boolean,
): Promise<JsonObject | undefined | null> {
  const [property = {}] = branches;
  const schema = { properties: { [key]: property } };
  const types = collectTypes(branches);
  const isList = types.includes("array");
  const choices = getEnumValues(isList ? getItemBranches(branches, schema) : branches).map(toText);
  const typeLabel = choices.join(", ") || (types.includes("boolean") ? "y/n" : types.join("|"));
  let defaultLabel = required ? "" : ", optional";
  if (property.default !== undefined) defaultLabel = `, default ${toText(property.default)}`;
  const label = `${toText(property.title ?? key)} (${typeLabel}${isList ? "; any, with commas" : ""}${defaultLabel}):`;
  if (property.description) ui.printNotice(`  ${toSingleLine(toText(property.description))}`);
  for (;;) {
    let text = await ui.promptLine(`${toSingleLine(label)} `);
    if (text === null) return null;
    if (text === "" && (!required || property.default !== undefined)) return undefined;
    if (text === "") continue;
    if (types.includes("boolean")) text = text.replace(/^y(es)?$/i, "true").replace(/^no?$/i, "false");
    const answers = (isList ? text.split(/\s*,\s*/) : [text]).map((item) => ({ key, text: item }));
    const content = createFormContent(answers, schema);
    if (typeof content !== "string") return content;
    ui.printNotice(`  ${content}`);
  }
}

async function promptForm(
  ui: Terminal,
  { mode, message, url, requestedSchema: schema }: JsonObject,
): Promise<JsonObject> {
  ui.printNotice(`The server asks: ${toText(message)}`);
  if (mode === "url") {
    ui.printNotice(`Open this address yourself, if you trust it:\n  ${escapeControls(toText(url))}`);
    return (await ui.confirm("Done?")) ? { action: "accept" } : DECLINE_RESPONSE;
  }
  const required = getRequiredNames(schema);
  const content = getDefaultValues(schema);
  for (const [key, branches] of getParameters(schema)) {
    const value = await promptField(ui, key, branches, required.includes(key));
    if (value === null) return { action: "cancel" };
    Object.assign(content, value);
  }
  return /^(|y|yes)$/i.test((await ui.promptLine("Send this? [Y/n] ")) ?? "no")
    ? { action: "accept", content }
    : DECLINE_RESPONSE;
}

/** `--answer accept=true` submits a form without values: a confirmation, or one whose defaults suffice. */
function isAcceptance(pair: ArgumentPair): boolean {
  return pair.key === "accept" && ("text" in pair ? pair.text : toText(pair.json)) === "true";
}

/** Returns the response that `answers` give, or else the reason to decline the form. */
function fillForm(answers: ArgumentPair[], { mode, url, requestedSchema: schema }: JsonObject): JsonObject | string {
  const fields = getParameters(schema);
  // One call may send several forms. A form that none of `answers` names is not accepted on its defaults.
  const formAnswers = answers.filter(({ key }) => fields.has(key));
  const isAccepted = !fields.has("accept") && answers.some(isAcceptance);
  if (mode === "url") return `It needs a person to open ${escapeControls(toText(url))}`;
  if (formAnswers.length === 0 && !isAccepted)
    return `To answer, pass ${[...fields.keys()].map((key) => `--answer ${key}=…`).join(" ") || "--answer accept=true"}.`;
  const content = createFormContent(formAnswers, schema, getDefaultValues(schema));
  return typeof content === "string" ? `The answers do not fit: ${content}.` : { action: "accept", content };
}

/** Responds to a server's elicitation from `--answer` values, or on the terminal, or else declines it. */
export async function respondToElicitation(
  ui: Terminal,
  answers: ArgumentPair[],
  params: JsonObject,
  canPrompt: boolean,
): Promise<JsonObject> {
  if (answers.length === 0 && canPrompt) return ui.runDialog(() => promptForm(ui, params));
  const response = fillForm(answers, params);
  if (typeof response !== "string") return response;
  ui.warn(`declined the server's question ${JSON.stringify(params.message)}. ${response}`);
  return DECLINE_RESPONSE;
}
