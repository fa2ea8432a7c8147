import { expect, test } from "bun:test";
import { AppError, canResend, createInterruptedError, withDelivery } from "../../lib/util/errors.ts";

const createError = (code) => new AppError(code, "message", "hint");

test.each([
  // code, delivery, by default, after recovery, if idempotent
  ["unreachable", "not-sent", true, true, true],
  ["login-needed", "not-sent", false, true, false],
  ["bad-arguments", "not-sent", false, true, false],
  ["lost", "unknown", false, false, true],
  ["timeout", "unknown", false, false, true],
  ["internal", "unknown", false, false, true],
  ["server-error", "answered", false, false, false],
  ["tool-error", "answered", false, false, false],
])("canResend for code %s, whose delivery is %s", (code, delivery, ...expected) => {
  const error = createError(code);
  expect(error.delivery).toBe(delivery);
  const options = [{}, { afterRecovery: true }, { idempotent: true }];
  expect(options.map((each) => canResend(error, each))).toEqual(expected);
});

test("an error that is not an AppError is never resent", () => {
  expect(canResend(new Error("reset"), { idempotent: true, afterRecovery: true })).toBe(false);
});

test.each([
  ["server-error", "not-sent", 4],
  ["timeout", "not-sent", 4],
  ["refused", "not-sent", 6],
  ["unreachable", "unknown", 8],
  ["login-needed", "unknown", 8],
  ["timeout", "unknown", 5],
])("withDelivery turns code %s with delivery %s into exit code %d", (code, delivery, exitCode) => {
  const error = withDelivery(createError(code), delivery);
  expect([error.delivery, error.exitCode]).toEqual([delivery, exitCode]);
});

test("withDelivery keeps an interrupt's exit code, and does not modify the shared abort reason", () => {
  const reason = createInterruptedError();
  const error = withDelivery(reason, "not-sent");
  expect([error.exitCode, error.delivery, reason.delivery]).toEqual([130, "not-sent", "unknown"]);
  expect(canResend(error)).toBe(false);
});
