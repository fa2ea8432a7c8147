import { createInterruptedError } from "../../util/errors.ts";
import { PollRunner } from "./poll.ts";
import type { SourceContext } from "./source.ts";
import type { SourceConfig } from "./source-config.ts";
import { WebhookServer } from "./webhook-server.ts";

/** The interval at which the sources are applied again, to retry a port in use and to follow `[serve] listen`. */
const REAPPLY_INTERVAL_MS = 1000;

/** The running sources of `serve`. */
export class SourceManager {
  readonly #runners: [WebhookServer, PollRunner];
  readonly #stopController = new AbortController();
  readonly #reapplyTimer = setInterval(() => this.update(), REAPPLY_INTERVAL_MS);
  #sources: SourceConfig[] = [];
  #pendingUpdate: Promise<unknown> = Promise.resolve();

  constructor(context: SourceContext) {
    this.#runners = [new WebhookServer(context), new PollRunner(context)];
  }

  /** Resolves once exactly `sources` are running. Updates are serialized. */
  update(sources: SourceConfig[] = this.#sources): Promise<unknown> {
    const { signal } = this.#stopController;
    this.#sources = signal.aborted ? [] : sources;
    const applySources = (): Promise<unknown> =>
      Promise.all(this.#runners.map((runner) => runner.applySources(this.#sources, signal)));
    this.#pendingUpdate = this.#pendingUpdate.then(applySources, applySources);
    return this.#pendingUpdate;
  }

  stop(): Promise<unknown> {
    clearInterval(this.#reapplyTimer);
    this.#stopController.abort(createInterruptedError());
    return this.update();
  }
}
