import { AppError } from "../errors.ts";

/** The words of a command line, which may be incomplete. */
export interface ShellScan {
  /** The words that a separator has ended, with quotes removed. */
  words: string[];
  /** The word that the line ends in, if any. */
  lastWord?: string;
  /** The quote character that is still open, or "". */
  openQuote: string;
  /** Whether the line ends in a backslash that escapes nothing. */
  hasTrailingBackslash: boolean;
}

/** Tokenizes `line` by the quoting, continuation and comment rules of `sh`. Expansions and operators stay literal. */
export function scanShellWords(line: string): ShellScan {
  const words: string[] = [];
  let lastWord: string | undefined;
  let openQuote = "";
  const append = (text: string): void => {
    lastWord = (lastWord ?? "") + text;
  };
  for (let index = 0; index < line.length; index++) {
    const char = line.charAt(index);
    const nextChar = line.charAt(index + 1);
    if (char === "\\" && (!openQuote || (openQuote === '"' && /["$`\\\n]/.test(nextChar)))) {
      if (!nextChar) return { words, lastWord, openQuote, hasTrailingBackslash: true };
      if (nextChar !== "\n") append(nextChar);
      index++;
    } else if (openQuote) {
      if (char === openQuote) openQuote = "";
      else append(char);
    } else if (char === "'" || char === '"') {
      openQuote = char;
      append("");
    } else if (char === " " || char === "\t" || char === "\n") {
      if (lastWord !== undefined) words.push(lastWord);
      lastWord = undefined;
    } else if (char === "#" && lastWord === undefined) {
      while (index < line.length && line[index] !== "\n") index++;
    } else append(char);
  }
  return { words, lastWord, openQuote, hasTrailingBackslash: false };
}

/** Splits a complete command line as `sh` does. Throws if it is empty or has an unclosed quote. */
export function splitShellWords(line: string): string[] {
  const { words, lastWord, openQuote, hasTrailingBackslash } = scanShellWords(line);
  if (hasTrailingBackslash) words.push(`${lastWord ?? ""}\\`);
  else if (lastWord !== undefined) words.push(lastWord);
  if (words.length > 0 && !openQuote) return words;
  const hint = "Write it as in a shell: 'node server.js --flag'.";
  throw new AppError("usage", "the command is empty or has an unclosed quote", hint);
}

/** Quotes `word` for a POSIX shell, if it needs quoting. */
export function quoteShellWord(word: string): string {
  return /^[\w./:@=+-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

export function formatCount(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
