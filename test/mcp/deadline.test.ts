import { expect, test } from "bun:test";
import { Deadline } from "../../lib/mcp/deadline.ts";
import { AppError } from "../../lib/util/errors.ts";

test.each([
  ["start", "refused"],
  ["answer", "lost"],
])("a refusal that cancels a request in its %s phase is reported as %s", (phase, expectedErrorCode) => {
  const controller = new AbortController();
  const deadline = new Deadline("s", controller.signal);
  deadline.enterPhase(phase, { ms: 1000, setting: "" });
  controller.abort(new AppError("refused", "the run has ended", ""));
  deadline.end();
  expect(deadline.signal.reason.code).toBe(expectedErrorCode);
});
