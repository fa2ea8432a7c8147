import { acquireDaemonLock } from "../lib/registry/daemon-locks.ts";
import type { LaunchReport } from "../lib/registry/launch.ts";
import { toAppError } from "../lib/util/errors.ts";
import { SERVE_DAEMON_NAME } from "../lib/util/io/run-paths.ts";
import { defineCommand } from "./cli/command.ts";

export default defineCommand({
  description: "Run in the background, as the on-demand daemon or for serve --detach.",
  args: {
    name: { type: "positional", required: true, description: "The daemon's name" },
    demo: { type: "boolean", description: "Also run the built-in demo server" },
    listen: { type: "string", description: "The webhook address" },
  },
  examples: [],
  async run({ name, demo, listen }, { caller: owner, ui, signal }) {
    const printReport = (report: LaunchReport<unknown>): Promise<void> => ui.printJson(report).catch(() => {});
    // Each client sends its own directory. Staying in the launcher's would prevent that from being unmounted.
    process.chdir("/");
    try {
      if (name === SERVE_DAEMON_NAME) {
        const { runServe } = await import("../lib/daemon/serve.ts");
        const onReady = (status: object): Promise<void> => printReport({ ready: { ...status, pid: process.pid } });
        return await runServe({ owner, demo, listen, signal, onReady });
      }
      const lock = await acquireDaemonLock(owner, name);
      if ("pid" in lock) return await printReport({ ready: false });
      const { runOnDemandDaemon } = await import("../lib/daemon/on-demand.ts");
      const onListening = (): Promise<void> => printReport({ ready: true });
      await runOnDemandDaemon({ owner, record: lock.record, signal, onListening }).finally(lock.release);
    } catch (error) {
      await printReport({ error: toAppError(error).toJSON() });
    }
  },
});
