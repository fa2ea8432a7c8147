import { defineCommand } from "./cli/command.ts";
import { CONTROL_ARGS, startServers } from "./flags/control.ts";

export default defineCommand({
  description: "Start a stopped or failed server, or all of them, and wait for the result.",
  args: CONTROL_ARGS,
  examples: ["chatcli start github"],
  run: (flags, context) => startServers("startServer", flags, context),
});
