// The outputs of an entry's `${cmd:…}` commands select an instance, as its key does: another output may be another
// account. They are not part of the key, because a running instance replaces them after HTTP 401.

import type { Timeout } from "../config/file/entry.ts";
import type { ResolvedServer } from "../config/resolve/resolve-server.ts";
import { runPerCallCommands } from "../config/resolve/secret-commands.ts";
import { Deadline } from "../mcp/deadline.ts";
import type { CommandOutputs } from "../protocol/api.ts";
import { createInterruptedError } from "../util/errors.ts";
import type { ChildRegistry } from "../util/process/process-tree.ts";
import { computeDigest } from "../util/text/digest.ts";
import type { InstanceSpec } from "./instance-spec.ts";

/** Completes "differ in: …" for two instances that have the same key. */
export const COMMAND_OUTPUT_DIFFERENCE = "the output of ${cmd:…}";
export const COMMAND_ONCE_HINT = "If that program prints a new value each time, write ${cmd-once:…} instead.";

function listCommandIds({ commands }: ResolvedServer): string[] {
  return commands?.definitions.filter(({ keyword }) => keyword === "cmd").map(({ id }) => id) ?? [];
}

/** Returns the output of each `${cmd:…}` of `resolved`, in order. Undefined if it has none, or they have not run. */
export function getCommandOutputs(resolved: ResolvedServer): string[] | undefined {
  const outputs = listCommandIds(resolved).flatMap((id) => resolved.commands?.outputs.get(id) ?? []);
  return outputs.length > 0 ? outputs : undefined;
}

export function hasCommandOutputs(resolved: ResolvedServer, outputs: string[]): boolean {
  return JSON.stringify(getCommandOutputs(resolved)) === JSON.stringify(outputs);
}

/** Returns a copy of `resolved` that connects with `outputs`, and shares no mutable state with the original. */
export function withCommandOutputs(resolved: ResolvedServer, outputs: string[]): ResolvedServer {
  const { commands, secrets, credentials } = resolved;
  if (!commands) return resolved;
  const ids = listCommandIds(resolved);
  return {
    ...resolved,
    secrets: [...secrets],
    credentials: [...credentials],
    commands: { ...commands, outputs: new Map(outputs.map((output, index) => [ids[index] ?? "", output])) },
  };
}

interface RunOptions {
  startTimeout: Timeout;
  /** `--timeout`, which replaces `startTimeout`. */
  timeoutMs?: number;
  /** The outputs that `serve` obtained for this request before it declined it. */
  knownOutputs?: CommandOutputs;
}

/** Runs each entry's `${cmd:…}` commands once for one client, which is one command, batch or gateway. */
export class CommandOutputCache {
  readonly #children: ChildRegistry;
  readonly #controller = new AbortController();
  /** Both by the text of the instance key. */
  readonly #outputs = new Map<string, Promise<string[]>>();
  readonly #instances = new Map<string, { resolved: ResolvedServer }>();

  constructor(children: ChildRegistry) {
    this.#children = children;
  }

  /** Returns the client's outputs for `spec`. A failure is not cached. */
  async getOutputs(spec: InstanceSpec, options: RunOptions): Promise<string[]> {
    const key = spec.key.text;
    const instance = this.#instances.get(key);
    const currentOutputs = instance && getCommandOutputs(instance.resolved);
    if (currentOutputs) return currentOutputs;
    try {
      return await this.#outputs.getOrInsertComputed(key, () => this.#runCommands(spec, options));
    } catch (error) {
      this.#outputs.delete(key);
      throw error;
    }
  }

  /** Makes `getOutputs` follow `instance` from now on, so that a renewal after HTTP 401 keeps the client on it. */
  bindInstance(spec: InstanceSpec, instance: { resolved: ResolvedServer }): void {
    this.#instances.set(spec.key.text, instance);
  }

  /** Terminates the commands that are still running. */
  async close(): Promise<void> {
    if (this.#outputs.size === 0) return;
    this.#controller.abort(createInterruptedError());
    await Promise.allSettled(this.#outputs.values());
  }

  async #runCommands({ key, resolved }: InstanceSpec, options: RunOptions): Promise<string[]> {
    const { startTimeout, timeoutMs, knownOutputs } = options;
    if (knownOutputs?.keyId === computeDigest(key.text)) return knownOutputs.values;
    const deadline = new Deadline(resolved.name, this.#controller.signal, timeoutMs);
    deadline.enterPhase("start", startTimeout);
    try {
      const completed = await runPerCallCommands(resolved, { children: this.#children, signal: deadline.signal });
      return getCommandOutputs(completed) ?? [];
    } finally {
      deadline.end();
    }
  }
}
