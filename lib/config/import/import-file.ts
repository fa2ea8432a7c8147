// Finds other tools' config files, detects their format, and reads their entries.
import { basename, join } from "node:path";
import { parse, TomlError } from "smol-toml";
import { AppError, getErrorMessage } from "../../util/errors.ts";
import { tryStat } from "../../util/io/files.ts";
import type { Caller } from "../../util/process/caller.ts";
import { createDiagnosticError, JsonDocument, MAX_ENTRY_COUNT } from "../file/document.ts";
import type { ConfigFormat } from "../file/entry.ts";
import { getExactValue } from "../file/field-reader.ts";
import { readServerFile } from "../file/server-file.ts";
import { isAbsent } from "../file/stat.ts";
import { getUserHome, listProjectDirectories, resolveRealPath } from "../layers.ts";
import { type DisabledLookup, getSetting, listObjectEntries } from "./disabled-servers.ts";
import { IMPORT_FORMATS, type ImportFormat, UNKNOWN_FORMAT } from "./formats.ts";
import { resolveUserPaths } from "./user-paths.ts";

export interface ImportFileLocation {
  file: string;
  /** Absent if the path does not identify the format. */
  format?: ImportFormat;
  /** The project directory, if `file` is a tool's project file. */
  project?: string;
}

/** An entry in another tool's syntax. */
export interface ExternalEntry {
  name: string;
  fields: unknown;
  format: ConfigFormat;
  /** The directory of the project that the entry belongs to. */
  project?: string;
  /** True, or the patterns of tools, if a setting outside the entry disables the server or those tools. */
  disabled?: ReturnType<DisabledLookup>;
}

export interface ImportFile extends ImportFileLocation {
  format: ImportFormat;
  servers: ExternalEntry[];
  notes: string[];
}

/** Removes absent files and duplicates. An unreadable file is kept, so that its error is reported. */
function filterExistingFiles(candidates: ImportFileLocation[]): ImportFileLocation[] {
  const locations = candidates.filter(({ file }) => tryStat(file)?.isFile() ?? !isAbsent(file));
  return [...new Map(locations.map((location) => [resolveRealPath(location.file), location])).values()];
}

export function findUserFiles(caller: Caller): ImportFileLocation[] {
  return filterExistingFiles(
    IMPORT_FORMATS.flatMap((format) => resolveUserPaths(format.userFiles, caller).map((file) => ({ file, format }))),
  );
}

export function findProjectFiles(caller: Caller): ImportFileLocation[] {
  return filterExistingFiles(
    listProjectDirectories(caller).flatMap((project) =>
      IMPORT_FORMATS.flatMap((format) =>
        (format.projectFiles ?? []).map((path) => ({ file: join(project, path), format, project })),
      ),
    ),
  );
}

/** Derives the format and the project of `file` from its path. */
export function identifyImportFile(file: string, caller: Caller): ImportFileLocation {
  const userFile = findUserFiles(caller).find((location) => resolveRealPath(location.file) === resolveRealPath(file));
  if (userFile) return { ...userFile, file };
  for (const format of IMPORT_FORMATS) {
    const suffix = format.projectFiles?.find((path) => file.endsWith(`/${path}`));
    if (!suffix) continue;
    const directory = file.slice(0, -suffix.length - 1) || "/";
    const isUserHome = resolveRealPath(directory) === resolveRealPath(getUserHome(caller));
    return { file, format, project: isUserHome ? undefined : directory };
  }
  const isSuffix = (path: string): boolean => file.endsWith(`/${path.replace(/^\$\w+\//, ".config/")}`);
  return { file, format: IMPORT_FORMATS.find(({ userFiles }) => userFiles.some(isSuffix)) };
}

/** Detects the format of a file at a nonstandard path, from a tool's name in the file name or else from the text. */
function detectFormat({ file, text }: JsonDocument): ImportFormat {
  const isInFileName = ({ id }: ImportFormat): boolean =>
    new RegExp(`(?<![a-z])${[...id.replace("-", "")].join("[-_ ]?")}(?![a-z])`, "i").test(basename(file));
  const matchesText = ({ contentPattern }: ImportFormat): boolean => contentPattern?.test(text) ?? false;
  return IMPORT_FORMATS.find(isInFileName) ?? IMPORT_FORMATS.find(matchesText) ?? UNKNOWN_FORMAT;
}

/** Parses `document` as JSON, or as TOML if its format or extension allows that. */
function parseContent(document: JsonDocument, format: ImportFormat): unknown {
  const { root, file, text, diagnostics } = document;
  if (root) return getExactValue(document, root);
  const mayBeToml = text !== "" && (format.id === "codex" || file.endsWith(".toml"));
  if (diagnostics[0] && !mayBeToml) throw createDiagnosticError(diagnostics[0]);
  try {
    return parse(text);
  } catch (error) {
    // The other lines of a TOML error quote the file, which may contain secrets.
    const [reason] = getErrorMessage(error).split("\n");
    const position = error instanceof TomlError ? `:${error.line}:${error.column}` : "";
    throw new AppError("config", `${file}${position}: ${reason}`, "Fix the syntax at that position.");
  }
}

function findServerList(section: unknown, { serverListPaths = [] }: ImportFormat): unknown {
  return [...serverListPaths, ["mcpServers"], ["servers"]].map((path) => getSetting(section, ...path)).find(Boolean);
}

function listExternalEntries(list: unknown, project?: string, getDisabled?: DisabledLookup): ExternalEntry[] {
  const format: ConfigFormat = Array.isArray(list) ? "array" : "object";
  const namedFields = Array.isArray(list)
    ? list.map((fields, index) => [String(getSetting(fields, "name") || `server-${index + 1}`), fields] as const)
    : listObjectEntries(list).filter(([name]) => name !== "$schema");
  return namedFields.map(([name, fields]) => ({ name, fields, format, project, disabled: getDisabled?.(name) }));
}

export function readImportFile(location: ImportFileLocation, caller: Caller): ImportFile {
  const { file } = location;
  const document = new JsonDocument(file);
  const format = location.format ?? detectFormat(document);
  const content = parseContent(document, format);
  let list = findServerList(content, format);
  // A Claude Code plugin has its entries at the top level. In a tool's settings, any object could resemble an entry.
  const mayHaveTopLevelEntries = document.root && (file.endsWith(".mcp.json") || !location.format);
  if (!list && mayHaveTopLevelEntries && readServerFile(document).list === document.root) list = content;
  const projectSections = listObjectEntries(format.projectsKey && getSetting(content, format.projectsKey));
  const createLookup = (section: unknown): DisabledLookup | undefined =>
    format.createDisabledLookup?.(section, location, caller);
  const projectServers = projectSections.flatMap(([project, section]) =>
    listExternalEntries(findServerList(section, format), project, createLookup(section)),
  );
  const servers = [...listExternalEntries(list, location.project, createLookup(content)), ...projectServers];
  if (servers.length > MAX_ENTRY_COUNT)
    throw new AppError("config", `${file} is over the limit of ${MAX_ENTRY_COUNT} servers`, "Split it.");
  const hasValue = (key: string): boolean =>
    !/^(\[\]|\{\})$/.test(JSON.stringify(getSetting(content, ...key.split(".")) ?? {}));
  const notes = (format.unsupportedSettings ?? []).filter(hasValue).map((key) => `the file's "${key}" is not imported`);
  return { ...location, format, servers, notes };
}
