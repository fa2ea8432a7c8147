import { readRecordsAfter } from "./log-reader.ts";
import type { ChannelMessage } from "./message.ts";

/** Reads committed messages in order: from memory while the reader keeps up with the writer, and else from the log. */
export class LogCursor {
  /** The messages of the latest commit. */
  latestCommit: ChannelMessage[] = [];
  readonly #home: string;
  #source?: Generator<ChannelMessage>;
  /** The seq of the last message that `#source` has yielded. */
  #position = 0;

  constructor(home: string) {
    this.#home = home;
  }

  /** Yields the messages with a seq in (`afterSeq`, `committedSeq`]. A caller that stops early resumes at no cost. */
  *readMessages(afterSeq: number, committedSeq: number): Generator<ChannelMessage> {
    if (afterSeq !== this.#position) this.close();
    this.#position = afterSeq;
    while (this.#position < committedSeq) {
      const isNewSource = !this.#source;
      this.#source ??= this.#openSource(committedSeq);
      const { done, value } = this.#source.next();
      if (done) this.close();
      // The remaining messages were deleted.
      if (done && isNewSource) return;
      if (done) continue;
      this.#position = value.seq;
      yield value;
    }
    this.close();
  }

  *#openSource(committedSeq: number): Generator<ChannelMessage> {
    const { latestCommit } = this;
    this.latestCommit = [];
    if (latestCommit[0]?.seq === this.#position + 1) return yield* latestCommit;
    for (const { message } of readRecordsAfter(this.#home, this.#position)) {
      if (message.seq > committedSeq) return;
      yield message;
    }
  }

  close(): void {
    this.#source?.return(undefined);
    this.#source = undefined;
  }
}
