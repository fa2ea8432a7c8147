import { basename, isAbsolute, relative, resolve } from "node:path";
import { tryStat } from "../../util/io/files.ts";
import { escapeTemplate } from "../resolve/variables.ts";
import type { FieldChange } from "./server-file-editor.ts";

/** Programs that run a script on this machine. The same word after `docker` or `ssh` names a file elsewhere. */
const SCRIPT_RUNNER =
  /^(node|bunx?|deno|npx|tsx|ts-node|python[\d.]*|uvx?|poetry|fastmcp|mcp|ruby|perl|php|java|dotnet|(ba|z)?sh)(\.exe)?$/;
const SCRIPT_EXTENSION = /\.([cm]?[jt]s|py|rb|pl|php|jar|dll|sh)$/;

export function isScriptRunner(program: string): boolean {
  return SCRIPT_RUNNER.test(basename(program));
}

/** The scheme that a word lacks, if it is otherwise a URL such as `localhost:3000/mcp` or `example.com/mcp`. */
export function findMissingScheme(word: string): string | undefined {
  if (/^(localhost|[\d.]{7,}|\[[\da-f:]+\])(:\d+)?(\/|$)/.test(word)) return "http://";
  return /^[\w-]+(\.[\w-]+)*(:\d+(\/|$)|\.[a-z]{2,}\/)/i.test(word) ? "https://" : undefined;
}

/**
 * Rewrites a new entry's relative program and script paths, so that they do not depend on the caller's directory.
 * They become absolute, or relative to `project`. Other arguments are unchanged, since `.` may mean the caller's `cwd`.
 */
export function resolveScriptPaths(changes: FieldChange[], cwd: string, project?: string): FieldChange[] {
  const getFieldValue = (name: string): unknown => changes.findLast(([[field]]) => field === name)?.[1];
  if (getFieldValue("cwd") !== undefined) return changes;
  const resolvePath = (path: string): string => {
    const absolutePath = resolve(cwd, path);
    if (isAbsolute(path) || project === cwd || !tryStat(absolutePath)?.isFile()) return path;
    return escapeTemplate(project ? `./${relative(project, absolutePath)}` : absolutePath);
  };
  const runsScripts = isScriptRunner(String(getFieldValue("command")));
  return changes.map(([path, value]) => {
    if (path[0] === "command" && typeof value === "string" && value.includes("/")) return [path, resolvePath(value)];
    if (path[0] !== "args" || !runsScripts || !Array.isArray(value)) return [path, value];
    return [path, value.map((word) => (SCRIPT_EXTENSION.test(word) ? resolvePath(word) : word))];
  });
}
