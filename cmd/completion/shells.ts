import { AppError } from "../../lib/util/errors.ts";
import type { Parameter } from "../cli/command.ts";

export interface CompletionCandidate {
  word: string;
  description?: string;
}

/** A command line that is still being typed, with its quotes removed. */
export interface PartialLine {
  /** The finished words after the program's name. */
  before: string[];
  current: string;
  /** The quote that is still open, if any. */
  quote: string;
}

interface ShellIntegration {
  /** Contains no candidates, and never evaluates the output of `chatcli __complete`. */
  script: string;
  /** The output line for a candidate, or no line if the shell cannot insert it safely. */
  formatCandidate(candidate: Required<CompletionCandidate>, line: PartialLine, tail: string): string[];
}

/** zsh and fish match and quote words themselves. */
function formatWithDescription({ word, description }: Required<CompletionCandidate>): string[] {
  return [`${word}\t${description}`];
}

/** bash replaces `tail` with a reply, unquoted. `tail` is what follows the word's last `=`, `:` or open quote. */
function formatForBash({ word }: CompletionCandidate, { current, quote }: PartialLine, tail: string): string[] {
  const suffix = word.slice(current.length);
  if (!word.startsWith(current) || (quote && /["'$`\\!]/.test(suffix))) return [];
  if (quote) return [tail + suffix];
  // The common prefix of earlier replies may have ended inside a backslash escape.
  const completeTail = tail.replace(/\\(.?)/gs, (escapeSequence, next: string) => (next ? escapeSequence : ""));
  return [completeTail + suffix.replace(/[^\w./:@=+,%\u0080-\uffff-]/g, "\\$&")];
}

const BASH_SCRIPT = `_chatcli() {
  local kind word
  COMPREPLY=()
  {
    read -r kind
    while IFS= read -r word; do COMPREPLY+=("$word"); done
  } < <(chatcli __complete bash -- "\${COMP_LINE:0:COMP_POINT}" "$2" 2>/dev/null)
  if [[ $kind == files ]]; then
    compopt -o default
  elif [[ \${COMPREPLY[0]-} == *= ]]; then
    compopt -o nospace
  fi 2>/dev/null
}
complete -F _chatcli chatcli`;

const ZSH_SCRIPT = `_chatcli() {
  local line
  local -a lines candidates labels suffix
  lines=("\${(@f)$(chatcli __complete zsh -- "\${(j: :)words[1,CURRENT]}" 2>/dev/null)}")
  if [[ $lines[1] == files ]]; then
    compset -P '*='
    _files
    return
  fi
  for line in "\${(@)lines[2,-1]}"; do
    candidates+=("\${line%%$'\\t'*}")
    printf -v line '%-22s  %s' "$candidates[-1]" "\${line#*$'\\t'}"
    labels+=("$line")
  done
  [[ $candidates[1] == *= ]] && suffix=(-S '')
  compadd -l -d labels "\${suffix[@]}" -a candidates
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _chatcli chatcli`;

const FISH_SCRIPT = `function __chatcli_complete
    set -l lines (chatcli __complete fish -- (commandline -cp | string collect) 2>/dev/null)
    if test "$lines[1]" = files
        set -l parts (string match -r -- '^(.*=|)(.*)' (commandline -ct))
        printf '%s\\n' "$parts[2]"(__fish_complete_path "$parts[3]")
    else
        string join -- \\n $lines[2..]
    end
end
complete -c chatcli -f -a '(__chatcli_complete)'`;

const SHELLS = new Map<string, ShellIntegration>([
  ["bash", { script: BASH_SCRIPT, formatCandidate: formatForBash }],
  ["zsh", { script: ZSH_SCRIPT, formatCandidate: formatWithDescription }],
  ["fish", { script: FISH_SCRIPT, formatCandidate: formatWithDescription }],
]);

export const SHELL_PARAMETER = {
  type: "positional",
  required: true,
  options: [...SHELLS.keys()],
  description: "bash, zsh or fish",
} as const satisfies Parameter & { options: string[] };

export function getShell(name: string): ShellIntegration {
  const shell = SHELLS.get(name);
  if (shell) return shell;
  const message = `there is no completion for ${JSON.stringify(name)}`;
  throw new AppError("usage", message, `Name ${SHELL_PARAMETER.description}.`);
}
