import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { renderPostBody } from "../../lib/triggers/actions/post-body.ts";
import { findEmptyInterpolation, renderJsonTemplate, renderTemplate } from "../../lib/triggers/rules/template.ts";

const createMessage = (data) => ({
  serverName: "s",
  channel: "c",
  content: typeof data === "string" ? data : JSON.stringify(data),
  metadata: { "a b": 1 },
  seq: 7,
  timestamp: "1970-01-01T00:00:01.500Z",
});

test("a template expands in one pass, whatever the message contains", async () => {
  const content = fc
    .array(fc.constantFrom("{{content}}", "{{seq}}", "{{", "}}", "$&", "$1", "x"))
    .map((parts) => parts.join(""));
  const template = fc.array(
    fc.constantFrom("{{content}}", "{{seq}}", "{{server}}", "{{channel}}", "{{timestamp}}", "{{other}}", "text "),
  );
  const property = fc.property(content, template, (text, parts) => {
    const values = {
      "{{content}}": text,
      "{{seq}}": "7",
      "{{server}}": "s",
      "{{channel}}": "c",
      "{{timestamp}}": "1970-01-01T00:00:01Z",
    };
    const expected = parts.map((part) => values[part] ?? part).join("");
    expect(renderTemplate(parts.join(""), createMessage(text))).toBe(expected);
  });
  await fc.assert(property, { seed: 7 });
});

test.each([
  ["{{data.labels['a.b/c']}}", "api"],
  ['{{ data["labels"][ "a.b/c" ] }}', "api"],
  ["{{data.alerts[0].status}} {{data.alerts.0.status}}", "firing firing"],
  [String.raw`{{data['it\'s "}}"']}}`, "quoted"],
  ["{{data.x-y/z}} {{metadata['a b']}}", "dashed 1"],
  ['{"a":{{data.alerts[0]}}}', '{"a":{"status":"firing"}}'],
  ["<{{data.alerts[1].status}}{{data.alerts.length}}{{data['__proto__']}}>", "<>"],
  ["{{data.a b}} {{data[x]}} {{data['a}} {{content.x}}", "{{data.a b}} {{data[x]}} {{data['a}} {{content.x}}"],
])("%s renders as %s", (template, expected) => {
  const data = {
    labels: { "a.b/c": "api" },
    alerts: [{ status: "firing" }],
    'it\'s "}}"': "quoted",
    "x-y/z": "dashed",
  };
  expect(renderTemplate(template, createMessage(data))).toBe(expected);
});

test("a quoted key selects any property, and keeps the value's type", async () => {
  const property = fc.property(fc.string({ unit: "binary" }), fc.string(), (unicodeKey, asciiKey) => {
    const template = `{{data[${JSON.stringify(unicodeKey)}][${JSON.stringify(asciiKey)}]}}`;
    expect(renderJsonTemplate(template, createMessage({ [unicodeKey]: { [asciiKey]: [5] } }))).toEqual([5]);
  });
  await fc.assert(property, { seed: 8 });
});

test.each([
  [{ path: "/srv/{{data.absent}}" }, "data.absent"],
  [{ paths: ["{{data.zero}}/{{data.null}}"] }, "data.null"],
  [{ a: { b: "{{data.zero}}{{data['empty']}}" } }, "data['empty']"],
  [{ a: "{{data.absent}}", b: "n={{data.zero}} {{data.false}} {{other}}" }, undefined],
])("the empty interpolation in %j is %s", (args, expected) => {
  expect(findEmptyInterpolation(args, createMessage({ null: null, empty: "", zero: 0, false: false }))).toBe(expected);
});

const FORM_TYPE = "application/x-www-form-urlencoded";

test.each([
  [undefined, "{{data.text}}", String.raw`"a&b=\"é\""`],
  ["application/vnd.api+json; charset=utf-8", "{{data.text}}", String.raw`"a&b=\"é\""`],
  ["text/plain", "{{data.text}}\nend", 'a&b="é"\nend'],
  ["text/plain", { ids: "{{data.ids}}" }, '{"ids":[1,2]}'],
  ["application/x-ndjson", "{{data.ids}}\n", "[1,2]\n"],
  [FORM_TYPE, "to=ops&text={{data.text}}", "to=ops&text=a%26b%3D%22%C3%A9%22"],
  [FORM_TYPE, { id: "{{data.ids}}", x: "{{data.x}}", t: "! {{data.text}}" }, "id=1&id=2&x=&t=%21+a%26b%3D%22%C3%A9%22"],
])("a post with Content-Type %s and body %j sends %s", (contentType, body, expected) => {
  const post = { url: "", headers: contentType ? { "CONTENT-type": contentType } : {}, body };
  expect(renderPostBody(post, createMessage({ text: 'a&b="é"', ids: [1, 2] }))).toBe(expected);
});
