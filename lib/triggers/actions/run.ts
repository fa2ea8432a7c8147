import { runProgram } from "../../agent/program.ts";
import { truncateText } from "../../util/text/truncate.ts";
import type { RunContext } from "./action.ts";

/** Linux limits an environment variable to 128 KiB, and a UTF-16 code unit takes up to 3 bytes. */
const MAX_ENV_VALUE_LENGTH = 32_768;

function toEnvValue(text: string): string {
  return truncateText(text, MAX_ENV_VALUE_LENGTH, "… [cut]").replaceAll("\0", "\uFFFD").toWellFormed();
}

export function runCommand(command: string[], { context, rule, message, signal, onText }: RunContext): Promise<void> {
  const { owner, children } = context;
  const env = {
    CHATCLI_CONTENT: toEnvValue(message.content),
    CHATCLI_SERVER: toEnvValue(message.serverName),
    CHATCLI_CHANNEL: toEnvValue(message.channel),
    CHATCLI_SEQ: String(message.seq),
  };
  const { cwd, pass_env } = rule?.raw ?? {};
  const settings = { command, cwd, pass_env, api_key_env: context.getConfig().settings.agent.api_key_env };
  const input = `${JSON.stringify(message)}\n`;
  return runProgram({ description: "the command", settings, env, input, owner, children, signal, onText });
}
