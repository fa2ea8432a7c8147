import { defineCommand } from "./cli/command.ts";
import { CONTROL_ARGS, startServers } from "./flags/control.ts";

export default defineCommand({
  description: "Restart a server, or all of them, with this shell's environment.",
  args: CONTROL_ARGS,
  examples: ["GH_TOKEN=$(gh auth token) chatcli restart github"],
  run: (flags, context) => startServers("restartServer", flags, context),
});
