import { toJsonSchema } from "@valibot/to-json-schema";
import * as v from "valibot";
import { AUTH_FIELDS, ENTRY_FIELDS, OAUTH_FIELDS } from "../../lib/config/file/entry.ts";
import { BOOLEAN_FIELD, withDescription } from "../../lib/config/file/field-reader.ts";
import { PERMISSION_RULE_SCHEMA, PERMISSION_TEST_SCHEMA } from "../../lib/config/file/permissions.ts";
import { SETTINGS_FIELDS } from "../../lib/config/file/settings.ts";
import {
  ACTION_SCHEMA,
  CALL_ACTION_SCHEMA,
  POST_ACTION_SCHEMA,
  RULE_SCHEMA,
  THRESHOLD_SCHEMA,
} from "../../lib/triggers/rules/schemas.ts";
import { POLL_SCHEMA, SOURCE_SCHEMA, WEBHOOK_SCHEMA } from "../../lib/triggers/sources/source-config.ts";
import {
  EXPECTED_FIRING_SCHEMA,
  RULE_TEST_SCHEMA,
  TEST_MESSAGE_SCHEMA,
} from "../../lib/triggers/testing/rule-test-config.ts";
import { AppError } from "../../lib/util/errors.ts";
import { defineCommand } from "../cli/command.ts";

/** The schema of an object that allows unknown keys. `nestedSchemas` replaces the schemas of its object fields. */
function createLooseObjectSchema(
  { fields, required = [] }: { fields: v.ObjectEntries; required?: string[] },
  nestedSchemas: v.ObjectEntries = {},
): v.GenericSchema {
  const entries = Object.entries(fields).map(([key, schema]) => {
    const field = nestedSchemas[key] ? withDescription(nestedSchemas[key], v.getDescription(schema) ?? "") : schema;
    return [key, required.includes(key) ? field : v.optional(field)];
  });
  return v.looseObject(Object.fromEntries(entries));
}

/** Checks that JSON Schema cannot express, such as a valid regular expression, are left to `validate`. */
function createJsonSchema(title: string, fields: v.ObjectEntries): object {
  return { ...toJsonSchema(createLooseObjectSchema({ fields }), { errorMode: "ignore", typeMode: "input" }), title };
}

function createServersJsonSchema(): object {
  const auth = v.union([createLooseObjectSchema({ fields: AUTH_FIELDS }), v.literal("oauth")]);
  const oauth = v.union([createLooseObjectSchema({ fields: OAUTH_FIELDS }), BOOLEAN_FIELD]);
  const createEntrySchema = (...required: string[]): v.GenericSchema =>
    createLooseObjectSchema({ fields: ENTRY_FIELDS, required }, { auth, oauth });
  const mcpServers = v.union([v.array(createEntrySchema("name")), v.record(v.string(), createEntrySchema())]);
  return createJsonSchema("chatcli servers", { mcpServers });
}

function createTriggersJsonSchema(): object {
  const action = createLooseObjectSchema(ACTION_SCHEMA, {
    call: createLooseObjectSchema(CALL_ACTION_SCHEMA),
    post: createLooseObjectSchema(POST_ACTION_SCHEMA),
  });
  const threshold = createLooseObjectSchema(THRESHOLD_SCHEMA);
  const kinds = { webhook: createLooseObjectSchema(WEBHOOK_SCHEMA), poll: createLooseObjectSchema(POLL_SCHEMA) };
  const messages = v.array(createLooseObjectSchema(TEST_MESSAGE_SCHEMA));
  const fires = v.array(v.union([v.string(), createLooseObjectSchema(EXPECTED_FIRING_SCHEMA)]));
  return createJsonSchema("chatcli triggers", {
    sources: v.array(createLooseObjectSchema({ ...SOURCE_SCHEMA, required: ["name"] }, kinds)),
    rules: v.array(createLooseObjectSchema({ ...RULE_SCHEMA, required: ["name"] }, { action, threshold })),
    tests: v.array(createLooseObjectSchema(RULE_TEST_SCHEMA, { messages, fires })),
  });
}

function createSettingsJsonSchema(): object {
  const fields = { rules: v.array(PERMISSION_RULE_SCHEMA), tests: v.array(PERMISSION_TEST_SCHEMA) };
  return createJsonSchema("chatcli settings", { ...SETTINGS_FIELDS, permission: createLooseObjectSchema({ fields }) });
}

const SCHEMA_FACTORIES = new Map([
  ["servers", createServersJsonSchema],
  ["triggers", createTriggersJsonSchema],
  ["settings", createSettingsJsonSchema],
]);

export default defineCommand({
  description: "Print a file's JSON Schema, for an editor.",
  args: {
    kind: {
      type: "positional",
      required: true,
      options: [...SCHEMA_FACTORIES.keys()],
      description: "servers, triggers, or settings for config.toml",
    },
  },
  examples: ["chatcli config schema servers > servers.schema.json", "chatcli config schema triggers"],
  run({ kind }, { ui }) {
    const schema = SCHEMA_FACTORIES.get(kind)?.();
    if (!schema) throw new AppError("usage", `there is no schema "${kind}"`, "Ask for servers, triggers or settings.");
    return ui.print(JSON.stringify(schema, null, ui.json ? 0 : 2));
  },
});
