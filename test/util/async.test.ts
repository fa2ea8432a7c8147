import { describe, expect, test } from "bun:test";
import { waitForAbort } from "../../lib/util/async/abort.ts";
import { BoundedQueue } from "../../lib/util/async/bounded-queue.ts";
import { SingleFlight } from "../../lib/util/async/single-flight.ts";

describe("SingleFlight", () => {
  test("shares a run among concurrent callers, and does not cache its result", async () => {
    const flight = new SingleFlight();
    let runCount = 0;
    const countRun = async () => ++runCount;
    expect(await Promise.all([flight.run(countRun), flight.run(countRun)])).toEqual([1, 1]);
    const detachedRun = flight.run(countRun);
    flight.detach();
    expect(await Promise.all([detachedRun, flight.run(countRun)])).toEqual([2, 3]);
    expect(flight.pendingResult).toBeUndefined();
  });

  test("aborts the operation only when its last waiter aborts, which gets the operation's error", async () => {
    const flight = new SingleFlight();
    const failOnAbort = (signal) => waitForAbort(signal).then(() => Promise.reject(`operation saw ${signal.reason}`));
    const controllers = [new AbortController(), new AbortController()];
    const errors = controllers.map(({ signal }) => flight.run(failOnAbort, signal).catch((error) => error));
    controllers[0].abort("first");
    controllers[1].abort("second");
    expect(await Promise.all(errors)).toEqual(["first", "operation saw second"]);
    expect(await flight.run(async () => "new run")).toBe("new run");
  });
});

test("BoundedQueue drops items while its reader is blocked, marks the gap once, and then resumes", async () => {
  const batches = [];
  const unblocked = Promise.withResolvers();
  const write = (items) => {
    batches.push(items);
    return unblocked.promise;
  };
  const queue = new BoundedQueue({ write, maxSize: 4, getSize: (text) => text.length, overflowMarker: "(gap)" });
  for (const text of ["a", "bb", "cc", "d", "e"]) queue.push(text);
  unblocked.reject(new Error("write failed"));
  await queue.flush();
  queue.push("f");
  expect(batches).toEqual([["a"], ["bb", "cc", "(gap)"], ["f"]]);
});
