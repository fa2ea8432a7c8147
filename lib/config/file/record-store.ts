import { basename, dirname, join } from "node:path";
import * as v from "valibot";
import { AppError } from "../../util/errors.ts";
import { readFileIfExists, resolveWriteTarget, writeFileAtomic } from "../../util/io/files.ts";
import { statManagedFile } from "./stat.ts";

/** Runs `edit` under a lock on `file`, which also excludes edits through another symlink to it. */
export async function withEditLock<T>(file: string, edit: () => T): Promise<T> {
  const { withLock } = await import("../../util/io/lock.ts");
  // Throws for a dangling symlink, at whose target the lock and a new file must not be created.
  statManagedFile(file);
  const target = resolveWriteTarget(file);
  return withLock(join(dirname(target), `.${basename(target)}.chatcli-lock`), edit);
}

/** A list of records that only chatcli writes, in a JSON file. */
export class JsonRecordStore<Item> {
  readonly file: string;
  readonly #schema: v.GenericSchema<unknown, Item[]>;

  constructor(file: string, item: v.GenericSchema<unknown, Item>) {
    this.file = file;
    this.#schema = v.pipe(v.string(), v.parseJson(), v.array(item));
  }

  read(): Item[] {
    const result = v.safeParse(this.#schema, statManagedFile(this.file) ? readFileIfExists(this.file) : "[]");
    if (result.success) return result.output;
    throw new AppError("config", `${this.file} is damaged`, "Restore it, or delete it to reset it.");
  }

  update(transform: (items: Item[]) => Item[]): Promise<void> {
    return withEditLock(this.file, () =>
      writeFileAtomic(this.file, `${JSON.stringify(transform(this.read()), null, 2)}\n`),
    );
  }
}
