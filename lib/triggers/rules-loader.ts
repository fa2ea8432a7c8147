import { JsonDocument } from "../config/file/document.ts";
import { FileSnapshot } from "../config/file/snapshot.ts";
import { watchConfigFiles } from "../config/watcher.ts";
import type { AppError } from "../util/errors.ts";
import { compileConditions, getRulesFileError, type RulesFile, readRulesFile } from "./rules/rules-file.ts";

export type RulesFileState =
  { status: "valid"; file: RulesFile } | { status: "invalid"; error: AppError } | { status: "absent" };

/** Follows `triggers.json`, and reports each new state of it. */
export class RulesLoader {
  readonly #path: string;
  readonly #onLoad: (state: RulesFileState) => void;
  #watcher?: Disposable;
  /** The file as it was last read, and as it was last read after the debounce delay. */
  #snapshot = new FileSnapshot();
  #settledSnapshot = this.#snapshot;
  #compilation?: Promise<void>;

  constructor(path: string, onLoad: (state: RulesFileState) => void) {
    this.#path = path;
    this.#onLoad = onLoad;
  }

  /** Whether the file has been read, and its conditions are being compiled. */
  get isLoading(): boolean {
    return this.#compilation !== undefined;
  }

  start(): Promise<void> {
    const loaded = this.reload();
    this.#watcher = watchConfigFiles(
      () => this.#settledSnapshot,
      () => this.reload(),
    );
    return loaded;
  }

  reload(): Promise<void> {
    const loaded = this.#loadFile(true);
    this.#settledSnapshot = this.#snapshot;
    return loaded;
  }

  /** Lets a message or a command that follows an edit see the new rules, without waiting for the watcher. */
  async reloadIfChanged(): Promise<void> {
    if (this.#compilation) return this.#compilation;
    if (!this.#snapshot.isCurrent) return this.#loadFile(false);
  }

  /** Unless `isSettled`, an invalid file may be half written, so it is left to the watcher. */
  async #loadFile(isSettled: boolean): Promise<void> {
    const snapshot = new FileSnapshot();
    this.#snapshot = snapshot;
    this.#compilation = undefined;
    if (!snapshot.trackPath(this.#path)) return this.#onLoad({ status: "absent" });
    const document = new JsonDocument(this.#path);
    const file = readRulesFile(document);
    this.#compilation = compileConditions(file.rules);
    if (this.#compilation) await this.#compilation;
    if (snapshot !== this.#snapshot) return;
    this.#compilation = undefined;
    const error = getRulesFileError(document);
    if (!error) this.#onLoad({ status: "valid", file });
    else if (isSettled) this.#onLoad({ status: "invalid", error });
  }

  close(): void {
    this.#watcher?.[Symbol.dispose]();
  }
}
