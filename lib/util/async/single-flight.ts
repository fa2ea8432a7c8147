import { raceWithAbort } from "./abort.ts";

interface Flight<Result> {
  result: Promise<Result>;
  controller: AbortController;
  waiterCount: number;
}

/** Shares one run of an asynchronous operation among concurrent callers. A settled result is not cached. */
export class SingleFlight<Result> {
  #flight?: Flight<Result>;

  /** The result of the run in progress, if there is one. */
  get pendingResult(): Promise<Result> | undefined {
    return this.#flight?.result;
  }

  /**
   * Joins the run in progress, or starts `operation`. A caller whose `signal` aborts rejects at once, unless it is the
   * last waiter: that one aborts the operation's signal, and rejects with the operation's own error when it settles.
   */
  async run(operation: (signal: AbortSignal) => Promise<Result>, signal?: AbortSignal): Promise<Result> {
    this.#flight ??= this.#start(operation);
    const flight = this.#flight;
    flight.waiterCount++;
    try {
      return await (signal ? raceWithAbort(flight.result, signal) : flight.result);
    } catch (error) {
      if (flight.waiterCount > 1 || !signal?.aborted) throw error;
      this.#release(flight);
      flight.controller.abort(error);
      await flight.result;
      throw error;
    } finally {
      flight.waiterCount--;
    }
  }

  /** Makes the next `run` start a new operation. Current waiters still get the result of the old one. */
  detach(): void {
    this.#flight = undefined;
  }

  /** Aborts the signal of the operation in progress. */
  abort(reason: unknown): void {
    this.#flight?.controller.abort(reason);
  }

  #start(operation: (signal: AbortSignal) => Promise<Result>): Flight<Result> {
    const controller = new AbortController();
    const flight = { result: operation(controller.signal), controller, waiterCount: 0 };
    const release = (): void => this.#release(flight);
    flight.result.then(release, release);
    return flight;
  }

  #release(flight: Flight<Result>): void {
    if (this.#flight === flight) this.detach();
  }
}
