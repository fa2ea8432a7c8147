import { spawn } from "node:child_process";
import { AppError, type ErrorData, getErrorMessage } from "../util/errors.ts";
import type { Caller } from "../util/process/caller.ts";
import { setCloseOnExec } from "../util/process/descriptors.ts";
import { getSelfCommand } from "../util/self-command.ts";

/** The one line that a launched daemon prints on stdout, when it is ready or has failed. */
export type LaunchReport<Ready> = { ready: Ready } | { error: ErrorData };

/** Runs `chatcli __daemon <args>` in a new process session, with none of the caller's streams, and waits for its report. */
export function launchDaemon<Ready>(args: string[], { env, cwd }: Caller): Promise<Ready> {
  const [program, ...programArgs] = getSelfCommand("__daemon", ...args);
  setCloseOnExec();
  const child = spawn(program, programArgs, { env, cwd, detached: true, stdio: ["ignore", "pipe", "ignore"] });
  child.unref();
  return new Promise((resolve, reject) => {
    const rejectLaunch = (message: string): void =>
      reject(new AppError("unreachable", message, "See chatcli.log in the home directory."));
    let output = "";
    child.on("error", (error) => rejectLaunch(getErrorMessage(error)));
    child.stdout.on("close", () => rejectLaunch(`the daemon (pid ${child.pid}) exited before it was ready`));
    child.stdout.setEncoding("utf8").on("data", (chunk: string) => {
      output += chunk;
      if (!output.endsWith("\n")) return;
      const report: LaunchReport<Ready> = JSON.parse(output);
      if ("ready" in report) resolve(report.ready);
      else reject(new AppError(report.error.code, report.error.message, report.error.hint));
      child.stdout.destroy();
    });
  });
}
