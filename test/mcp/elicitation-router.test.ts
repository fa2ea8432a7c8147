import { expect, test } from "bun:test";
import { ElicitationRouter } from "../../lib/mcp/requests/elicitation-router.ts";

function setUp() {
  const router = Object.assign(new ElicitationRouter("s"), { hasUnattributedRequests: true });
  const started = [];
  const warnings = [];
  const startCall = (name, hasAnswers = false, signal = new AbortController().signal) => {
    const context = {
      owner: name,
      hasAnswers,
      signal,
      warn: () => warnings.push(name),
      elicit: async () => ({ action: "accept", by: name }),
    };
    router.beginCall(context).then(
      () => started.push(name),
      () => router.endCall(context),
    );
    return context;
  };
  const takeStartedCalls = () => new Promise(setImmediate).then(() => started.splice(0));
  return { router, startCall, takeStartedCalls, warnings };
}

test("a call with answers runs exclusively, and an earlier long call blocks no other call", async () => {
  const { router, startCall, takeStartedCalls } = setUp();
  const [long, answering, quick] = [startCall("long"), startCall("answering", true), startCall("quick")];
  expect(await takeStartedCalls()).toEqual(["long", "quick"]);
  router.endCall(long);
  await takeStartedCalls();
  startCall("late");
  expect(await takeStartedCalls()).toEqual([]);
  router.endCall(quick);
  expect(await takeStartedCalls()).toEqual(["answering"]);
  expect(await router.routeUnattributed({})).toEqual({ action: "accept", by: "answering" });
  router.endCall(answering);
  expect(await takeStartedCalls()).toEqual(["late"]);
});

test("one caller's calls with answers run together, and a call that is aborted frees the queue", async () => {
  const { startCall, takeStartedCalls } = setUp();
  const controller = new AbortController();
  startCall("batch", true);
  startCall("other", false, controller.signal);
  startCall("batch", true);
  expect(await takeStartedCalls()).toEqual(["batch"]);
  controller.abort();
  expect(await takeStartedCalls()).toEqual(["batch"]);
});

test("an elicitation that could belong to two callers, or to a cancelled call, is declined with a warning", async () => {
  const { router, startCall, warnings } = setUp();
  const [first] = [startCall("first"), startCall("second")];
  expect(await router.routeUnattributed({})).toEqual({ action: "decline" });
  router.markAbandoned("7", first);
  router.endCall(first);
  expect(await router.routeUnattributed({})).toEqual({ action: "decline" });
  expect(warnings).toEqual(["first", "second", "second"]);
  router.markAnswered("7");
  expect(await router.routeUnattributed({})).toEqual({ action: "accept", by: "second" });
});
