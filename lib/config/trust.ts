import { createHash } from "node:crypto";
import { realpathSync } from "node:fs";
import { join } from "node:path";
import type { Node } from "jsonc-parser";
import * as v from "valibot";
import type { JsonDocument } from "./file/document.ts";
import type { Entry } from "./file/entry.ts";
import { JsonRecordStore } from "./file/record-store.ts";
import { FileSnapshot } from "./file/snapshot.ts";
import { listSecretCommands } from "./resolve/variables.ts";

const TRUST_GRANT_SCHEMA = v.object({
  folder: v.string(),
  name: v.string(),
  fingerprint: v.string(),
  envFiles: v.optional(v.record(v.string(), v.string())),
});

type TrustGrant = v.InferOutput<typeof TRUST_GRANT_SCHEMA>;

/** Each record approves one project entry, for as long as the entry's content stays the same. */
export function createTrustStore(home: string): JsonRecordStore<TrustGrant> {
  return new JsonRecordStore(join(home, "trust.json"), TRUST_GRANT_SCHEMA);
}

/** A digest of an entry's content. It excludes comments and whitespace, so reformatting keeps the entry trusted. */
export function computeEntryFingerprint(document: JsonDocument, { name, format, node, spec }: Entry): string {
  const serializeNode = ({ type, children, offset, length }: Node): unknown =>
    children ? [type, ...children.map(serializeNode)] : document.text.slice(offset, offset + length);
  // The commands are included, so that a grant from a release that read one as literal text does not let it run.
  const commandLines = listSecretCommands(spec).map(({ commandLine }) => commandLine);
  return createHash("sha256")
    .update(JSON.stringify([name, format, node && serializeNode(node), ...commandLines]))
    .digest("hex");
}

/** The grants in `directory`, by name. An unreadable store trusts nothing, and `chatcli trust` reports the error. */
export function readTrustGrants(
  home: string,
  directory: string,
  snapshot = new FileSnapshot(),
): Map<string, TrustGrant> {
  const store = createTrustStore(home);
  try {
    const realDirectory = realpathSync(directory);
    const grants = snapshot.trackPath(store.file) ? store.read() : [];
    return new Map(grants.filter((grant) => grant.folder === realDirectory).map((grant) => [grant.name, grant]));
  } catch {
    return new Map();
  }
}

export function hasTrustGrants(home: string, directory: string): boolean {
  return createTrustStore(home)
    .read()
    .some((grant) => grant.folder === directory);
}

/** Trusts `entries` and their `untrustedEnvFile`. It replaces earlier grants for the same names. */
export function grantTrust(home: string, project: string, entries: Entry[]): Promise<void> {
  const directory = realpathSync(project);
  const newGrants = entries.map(({ name, fingerprint = "", trustedEnvFiles, untrustedEnvFile: file }) => {
    const envFiles = file ? { ...trustedEnvFiles, [file.path]: file.digest } : trustedEnvFiles;
    return { folder: directory, name, fingerprint, envFiles };
  });
  const names = new Set(entries.map((entry) => entry.name));
  return createTrustStore(home).update((grants) => [
    ...grants.filter((grant) => grant.folder !== directory || !names.has(grant.name)),
    ...newGrants,
  ]);
}
