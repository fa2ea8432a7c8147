import { defineCommand } from "../cli/command.ts";
import { getShell, SHELL_PARAMETER } from "./shells.ts";

export default defineCommand({
  description:
    "Print the tab completion for a shell.\nIt starts no server, so it completes only tools that were listed before.",
  args: { shell: SHELL_PARAMETER },
  examples: [
    `echo 'eval "$(chatcli completion bash)"' >> ~/.bashrc`,
    `echo 'eval "$(chatcli completion zsh)"' >> ~/.zshrc`,
    "chatcli completion fish > ~/.config/fish/completions/chatcli.fish",
  ],
  run({ shell }, { ui }) {
    const { script } = getShell(shell);
    return ui.json ? ui.printJson({ shell, script }) : ui.print(script);
  },
});
