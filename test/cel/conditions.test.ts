import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { compileMessageCondition } from "../../lib/triggers/rules/condition.ts";
import { renderJsonTemplate } from "../../lib/triggers/rules/template.ts";

const createMessage = (content, metadata) => ({
  serverName: "s",
  channel: "c",
  content,
  metadata,
  seq: 1,
  timestamp: "",
});
const createMissingResult = (reason) => ({ reason, isMissingField: true });
const createErrorResult = (reason) => ({ reason, isMissingField: false });
const ALERT = createMessage(
  `{"status": "firing", "id": 1790123456789012345, "used": 95, "total": 100, "ratio": 1.50, "none": null,
    "labels": {"severity": "page", "app.kubernetes.io/name": "api", "constructor": "x", "$typeName": "y"},
    "pods": [{"name": "a", "ready": true}, {"name": "b", "ready": false}]}`,
  { change: "added" },
);

test.each([
  ["data.status == 'firing' && data.labels.severity in ['critical', 'page']", true],
  ["data.status == 'resolved'", false],
  ["server == 's' && channel == 'c' && metadata.change == 'added' && content.contains('firing')", true],
  ["data.id == 1790123456789012345 && data.id != 1790123456789012346", true],
  ["data.used / data.total * 100 > 90 && data.used % 2 == 1 && data.ratio == 1.5", true],
  ["data.labels['app.kubernetes.io/name'] == 'api' && size(data.labels) == 4", true],
  ["data.pods.exists(data, !data.ready) && data.pods[0].name == 'a'", true],
  ["data.status.matches('(?i)^FIR') && data.status.upperAscii() == 'FIRING'", true],
  ["has(data.none) && data.none == null && !has(data.a.b) && !has(data.toString)", true],
  ["type(data.status) == string", true],
  ["data.labels.team == 'x' || data.status == 'firing'", true],
  ["data.used % data.total == 95 && matches(data.status, '^fir')", true],
  ["data.labels.team != 'x'", createMissingResult("the message has no data.labels.team")],
  ["!(data.pods.length == 2)", createMissingResult("the message has no data.pods.length")],
  ["data.labels['a/b'] == 'x'", createMissingResult("field not found: a/b")],
  ["data.pods.all(pod, pod.age > 1)", createMissingResult("field not found: age")],
  ["data.pods[2].ready", createMissingResult(expect.stringContaining("index 2"))],
  ["data.status > 1", createErrorResult(`">" cannot take '(string, int)'`)],
  ["data.status", createErrorResult("expected a bool, not string")],
])("%s is %j", (source, result) => {
  expect(compileMessageCondition(source)(ALERT)).toEqual(result);
});

const evaluateCondition = (source, content = "{}") => compileMessageCondition(source)(createMessage(content));

test.each([
  ["'x' in data && has(data.x) && data.x == null && data['x'] == null", '{"x": null}'],
  ["data.exists(item, has(item.x)) && data.all(item, 'x' in item && !has(item.y.z))", '[{"x": null}]'],
  ["'x' in {'x': null} && {'x': null} == data && !has(data.x.y)", '{"x": null}'],
  ["(data[1] - data[0]) / 1000000000 == 1.5", "[1700000000000000000, 1700000001500000000]"],
  ["(data[1] - data[0]) / 1000000000 == 1.5", "[1700000000000000001, 1700000001500000001]"],
  ["data[1] - data[0] == 1 && data[1] % 2 == 1 && -data[1] < -data[0]", "[1790123456789012200, 1790123456789012201]"],
  ["data == 1790123456789012200 && data != 1790123456789012224", "1790123456789012200"],
  ["type(data) == double && string(data) == '18446744073709551615' && data > 1", "18446744073709551615"],
  ["data + 2 == 9007199254740993 && data + 2 != 9007199254740992", "9007199254740991"],
  ["data / 2 == 3.5 && int(data) / 2 == 3 && 7 / 2 == 3 && data + 1u == 8", "7.0"],
  ["data.map(n, n * 2).filter(n, n > 2) == [4, 6] && data.exists_one(n, n == 2)", "[1, 2, 3]"],
  ["data.map(a, data.map(b, a * b)) == [[1, 2], [2, 4]] && data + [3] == [1, 2, 3] && size(data) == 2", "[1, 2]"],
  ["double(data[0]) > 90 && double(data[1]) == 0.5 && int(data[2]) == -7", '["+Inf", ".5", "-7"]'],
  ["timestamp(int(data)) == timestamp('2023-11-14T22:13:20Z')", "1700000000"],
  ["timestamp(data).getHours() == 2 && timestamp(data).getHours('Asia/Tokyo') == 11", '"2024-03-10T02:30:00Z"'],
  ["timestamp(data).getDayOfYear('-05:00') == 182 && timestamp(data).getDayOfWeek() == 2", '"2024-07-02T01:00:00Z"'],
  ["timestamp(data) + duration('1h0.5s') == timestamp('1970-01-01T01:00:00.25Z')", '"1969-12-31T23:59:59.75Z"'],
  ["data.charAt(1) == 'a' && data.indexOf('b') == 2 && data.substring(0, 1) == '😀' && size(data) == 3", '"😀ab"'],
  ["data.split('') == ['😀', 'a'] && data.reverse() == 'a😀' && data > '\\uffff'", '"😀a"'],
  ["data.split(',', 2) == ['a', 'b,c'] && data.replace(',', '$&', 1) == 'a$&b,c'", '"a,b,c"'],
  ["'%s: %.1f'.format([data, 2]) == '{a: [1]}: 2.0' && strings.quote('a') == '\"a\"'", '{"a": [1]}'],
])("%s is true for %s", (source, content) => {
  expect(evaluateCondition(source, content)).toBe(true);
});

test.each([
  ["double", ["", " ", " 1", "n/a", "0x10", "1e999", "1,5"]],
  ["int", ["", " 1", "1.5", "0x10", "9223372036854775808"]],
  ["uint", ["", "-1", "18446744073709551616"]],
  ["duration", ["", "5", "1d", "-"]],
  ["timestamp", ["", "2024-01-01", "2024-02-30T00:00:00Z", "0000-01-01T00:00:00Z"]],
])("%s() is an error for each of %j", (name, texts) => {
  for (const text of texts)
    expect(evaluateCondition(`${name}(data) != null`, JSON.stringify(text))).toEqual(
      createErrorResult(expect.any(String)),
    );
});

test.each([
  "7 / 2 == 3 && -7 % 2 == -1 && 18446744073709551615u / 1u == 18446744073709551615u && -(1.5) == 0.0 - 1.5",
  "1 < 1.5 && 2u >= 2 && false < true && b'a' < b'b' && 'a' <= 'a' && !(double('nan') >= double('nan'))",
  "9223372036854775807 > 9223372036854775806 && double('inf') <= double('inf') && 'a' + 'b' == 'ab'",
  "int(-1.9) == -1 && uint(1.9) == 1u && double(2u) == 2.0 && bool('t') && !bool('FALSE') && type(1u) == uint",
  "string(bytes('é') + b'!') == 'é!' && size(b'\\xff') == 1 && string(true) + string(1.5) == 'true1.5'",
  "string(timestamp(0) - duration('0.25s')) == '1969-12-31T23:59:59.750Z' && int(timestamp(0) - duration('1ns')) == -1",
  "string(duration('-1.5ms')) == '-0.001500s' && string(duration(1000)) == '1000s' && duration('1h') > duration('59m')",
  "(timestamp(5400) - timestamp(0)).getHours() == 1 && duration('61.5s').getMilliseconds() == 500",
  "'\\u0085 a b\\ufeff\\n'.trim() == 'a b\\ufeff' && 'aÉZ'.lowerAscii() == 'aÉz' && ['a', 'b'].join('-') == 'a-b'",
  String.raw`strings.quote('\\"\n\a') == r'"\\\"\n\a"' && 'ab'.startsWith('a') && !'ab'.endsWith('a')`,
  "'%d%% %b %o %X %x'.format([10, 5u, 8, 255, 'hi']) == '10% 101 10 FF 6869'",
  "'%.0f %.1e %s'.format([2.5, 0.05, {'b': null, 'a': [int]}]) == '2 5.0e-02 {a: [int], b: null}'",
])("%s is true", (source) => {
  expect(evaluateCondition(source)).toBe(true);
});

test.each([
  ["9223372036854775807 + 1", "9223372036854775808 is outside the range of int"],
  ["0u - 1u", "-1 is outside the range of uint"],
  ["int(1e19)", "10000000000000000000 is outside the range of int"],
  ["1 / 0", expect.stringMatching(/zero|\b0\b/)],
  ["1 + 1u", `"+" cannot take '(int, uint)'`],
  ["contains('a', 'a')", `"contains" cannot take '(string, string)'`],
  ["bool('yes')", 'cannot convert "yes" to bool'],
  ["[1].join()", "join takes a list of only strings"],
  ["'%d'.format(['a'])", 'the format clause "%d" cannot take string'],
  ["'%s'.format([])", "format has more clauses than its 0 values"],
  ["timestamp('9999-12-31T23:59:59Z') + duration('1s')", "timestamp(253402300800) is outside the years 1 to 9999"],
])("%s is an error", (source, reason) => {
  expect(evaluateCondition(`(${source}) != null`)).toEqual(createErrorResult(reason));
});

test("map, filter and replace take linear time", () => {
  const pods = JSON.stringify(Array.from({ length: 200_000 }, (_, index) => ({ name: `pod-${index}` })));
  expect(
    evaluateCondition("data.map(pod, pod.name).filter(name, name != '').exists(name, name == 'pod-199999')", pods),
  ).toBe(true);
  expect(evaluateCondition("!content.replace('pod', 'x').contains('pod')", pods)).toBe(true);
});

test.each([
  "data.list.all(a, data.list.all(b, a + b >= 0))",
  "data.list.all(a, a in data.list)",
  "data.list.all(a, data == data)",
  "data.list.all(a, !content.contains('z'))",
  "data.list.all(a, size(data.map) > 0)",
  "data.text.contains(data.text.substring(100000) + 'b')",
  "data.text.replace('a', data.text) != ''",
  "data.text.split('').join(data.text) != ''",
  "data.text.matches(data.text)",
  "data.list.all(a, !data.text.matches('a+b')) || true",
])("%s ends at the budget, with an error", (source) => {
  const list = Array.from({ length: 20_000 }, (_, index) => index);
  const content = JSON.stringify({ list, map: { ...list }, text: "a".repeat(200_000) });
  const reason = `the condition exceeded its budget of ${2_000_000 + 4 * content.length} steps`;
  expect(evaluateCondition(source, content)).toEqual(createErrorResult(reason));
});

test("the budget of a large message is capped", () => {
  const result = evaluateCondition("content.matches('error|fatal|panic')", "x".repeat(20_000_000));
  expect(result).toEqual(createErrorResult("the condition exceeded its budget of 10000000 steps"));
});

test("content that is not JSON, or is nested very deeply, is no match", () => {
  expect(compileMessageCondition("data.a == 1")(createMessage("{plain"))).toEqual(
    createMissingResult("the message has no data.a"),
  );
  const deep = createMessage("[".repeat(30_000) + "]".repeat(30_000));
  expect(compileMessageCondition("data == 1")(deep)).toEqual(createMissingResult("the message has no data"));
});

test("a filled JSON template holds exactly the message's values", async () => {
  const property = fc.property(fc.jsonValue(), fc.string({ unit: "binary" }), (value, text) => {
    const content = JSON.stringify({ value, text });
    const filled = renderJsonTemplate(
      { a: ["{{data.value}}"], b: "<{{ data.text }}>", "{{seq}}": 1 },
      createMessage(content),
    );
    expect(JSON.stringify(filled)).toBe(JSON.stringify({ a: [value], b: `<${text}>`, "{{seq}}": 1 }));
  });
  await fc.assert(property, { seed: 13 });
});
