import { expect, test } from "bun:test";
import { PendingInputStore } from "../../lib/gateway/pending-inputs.ts";

test("above 1,000 suspended calls the oldest is cancelled, and the others can still be resumed", async () => {
  const store = new PendingInputStore();
  const { signal } = new AbortController();
  const callSignals = [];
  const handler = (callbacks) => {
    callSignals.push(callbacks.signal);
    return callbacks.elicit({ message: "who?" });
  };
  const requestStates = [];
  for (let index = 0; index < 1001; index++)
    requestStates.push((await store.runRound({ signal }, handler)).requestState);
  expect(callSignals.flatMap(({ aborted }, index) => (aborted ? index : []))).toEqual([0]);

  const resumeCall = (requestState) =>
    store.runRound({ signal, requestState, inputResponses: { input: { me: 1 } } }, handler);
  await expect(resumeCall(requestStates[0])).rejects.toThrow("has expired");
  expect([await resumeCall(requestStates[1]), callSignals.length]).toEqual([{ me: 1 }, 1001]);
  store.cancelAll();
});

test("an input request keeps the server's key, and is repeated until the client responds under that key", async () => {
  const store = new PendingInputStore();
  const { signal } = new AbortController();
  const handler = ({ elicit }) => elicit({ message: "who?", inputRequestKey: "user" });
  const inputRequests = { user: { method: "elicitation/create", params: { message: "who?" } } };
  let result = await store.runRound({ signal }, handler);
  for (const inputResponses of [undefined, { input: {} }, { user: 7 }]) {
    expect(result.inputRequests).toEqual(inputRequests);
    result = await store.runRound({ signal, requestState: result.requestState, inputResponses }, handler);
  }
  const inputResponses = { user: { action: "decline" } };
  expect(await store.runRound({ signal, ...result, inputResponses }, handler)).toEqual({ action: "decline" });
  expect(await store.runRound({ signal, inputResponses }, handler)).toEqual({ action: "decline" });
});

test("a response in the first request never approves a call", async () => {
  const store = new PendingInputStore();
  const round = { signal: new AbortController().signal, inputResponses: { input: { action: "accept" } } };
  const { resultType } = await store.runRound(round, ({ elicit }) => elicit({ message: "Allow it?" }));
  expect(resultType).toBe("input_required");
  store.cancelAll();
});
