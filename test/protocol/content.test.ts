import { expect, test } from "bun:test";
import { normalizeBase64 } from "../../lib/protocol/content.ts";

test.each([
  ["", ""],
  ["+/8=", "+/8="],
  ["-_8", "+/8="],
  ["YQ", "YQ=="],
  ["YWJj\r\nZA==\n", "YWJjZA=="],
  ["data:image/png;base64,YQ==", "YQ=="],
  ["DATA:;charset=utf-8;BASE64,YQ%3D%3D", "YQ=="],
  ["data:image/svg+xml,%3Csvg%3Eé%FF", Buffer.from([...Buffer.from("<svg>é"), 0xff]).toString("base64")],
])("%j is normalized to %j", (data, expected) => {
  expect(normalizeBase64(data)).toBe(expected);
});

test.each([
  "https://images.invalid/1.png",
  "/tmp/my_shot",
  "image not available",
  "b'YQ=='",
  "error",
  "YQ==YQ==",
  "data:image/png;base64,<none>",
])("%j is not base64", (data) => {
  expect(normalizeBase64(data)).toBeUndefined();
});

test.each([0, 65_532, 65_536, 140_000])("long data is validated at offset %d", (offset) => {
  const data = "QUJD".repeat(40_000);
  const insertText = (text) => data.slice(0, offset) + text + data.slice(offset);
  expect(normalizeBase64(insertText("\r\n\r\n")) === data).toBe(true);
  expect(normalizeBase64(insertText("-_-_")) === insertText("+/+/")).toBe(true);
  for (const text of ["YQ==", "a  b", "a.b.", "éééé"]) expect(normalizeBase64(insertText(text))).toBeUndefined();
});
