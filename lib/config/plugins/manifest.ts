import { basename, join, resolve } from "node:path";
import { getNodeValue, type Node } from "jsonc-parser";
import { mapJsonStrings } from "../../util/json/values.ts";
import { type Diagnostic, JsonDocument } from "../file/document.ts";
import type { Entry, ServerSpec } from "../file/entry.ts";
import { findProperty, readServerFile } from "../file/server-file.ts";
import { FileSnapshot } from "../file/snapshot.ts";

const CLAUDE_MANIFEST = ".claude-plugin/plugin.json";
const MANIFEST_FILES = ["jarvis.plugin.json", "plugin.json", CLAUDE_MANIFEST];

/** The metadata and entries that a plugin's directory declares. */
export interface PluginManifest {
  name: string;
  version?: string;
  isClaudePlugin: boolean;
  entries: Entry[];
  /** The manifest, and its server files. */
  documents: JsonDocument[];
  /** The error that makes the whole plugin unusable. */
  error?: Diagnostic;
}

function getStringProperty(root: Node | undefined, key: string): string | undefined {
  const node = root && findProperty(root, key)?.value;
  return node?.type === "string" ? node.value : undefined;
}

/** A Claude Code manifest may give the paths of files instead of the servers. */
function listPathNodes(list: Node | undefined): Node[] {
  if (list?.type === "string") return [list];
  return list?.type === "array" ? (list.children ?? []).filter(({ type }) => type === "string") : [];
}

/** Applies Claude Code's defaults to an entry: those of the manifest's `userConfig`, and its redirect URL. */
function applyClaudeDefaults(entry: Entry, manifest: Node | undefined): Entry {
  const userConfigNode = manifest && findProperty(manifest, "userconfig")?.value;
  const options = userConfigNode?.type === "object" ? getNodeValue(userConfigNode) : {};
  const addDefault = (raw: string, key: string): string => {
    const option = options[key];
    const hasDefault = option?.default !== undefined && option.default !== null;
    if (!option || (option.required && !hasDefault)) return raw;
    return `\${user_config.${key}:-${option.default ?? ""}}`;
  };
  const spec = mapJsonStrings(entry.spec, (text) =>
    text.replace(/\$\{user_config\.(\w+)\}/g, addDefault),
  ) as ServerSpec;
  if (spec.oauth?.callbackPort) spec.oauth.redirectUrl ??= `http://localhost:${spec.oauth.callbackPort}/callback`;
  return { ...entry, spec };
}

export function readManifest(directory: string, snapshot = new FileSnapshot()): PluginManifest {
  const manifestFiles = MANIFEST_FILES.filter((file) => snapshot.trackPath(join(directory, file)));
  const manifests = manifestFiles.map((file) => new JsonDocument(join(directory, file)));
  const declaringManifest = manifests.find(({ root }) => !root || findProperty(root, "mcpservers"));
  const manifest = declaringManifest ?? manifests.at(-1) ?? new JsonDocument(directory, "{}");
  const defaultServerFile = join(directory, ".mcp.json");
  if (manifestFiles.length === 0 && !snapshot.trackPath(defaultServerFile)) {
    const hint = `A plugin has one of ${MANIFEST_FILES.join(", ")} or .mcp.json.`;
    manifest.addError({ offset: 0 }, "the directory is not a plugin", hint);
  }

  const list = manifest.root && findProperty(manifest.root, "mcpservers")?.value;
  const paths = listPathNodes(list);
  const readsDefaultFile = !declaringManifest || manifest.file.endsWith(CLAUDE_MANIFEST);
  const files = new Set(readsDefaultFile && snapshot.trackPath(defaultServerFile) ? [defaultServerFile] : []);
  for (const path of paths) {
    const file = resolve(directory, path.value.replace("${CLAUDE_PLUGIN_ROOT}", "."));
    if (file.startsWith(`${directory}/`) && snapshot.trackPath(file)) files.add(file);
    else
      manifest.addError(path, `the plugin has no file ${JSON.stringify(path.value)}`, "Name a file in its directory.");
  }

  const [manifestError] = manifest.diagnostics;
  const serverDocuments = [...files].map((file) => new JsonDocument(file));
  const hasInlineServers = list && paths.length === 0;
  const contents = [...serverDocuments, ...(hasInlineServers ? [manifest] : [])].map(readServerFile);
  const entries = new Map(contents.flatMap((content) => content.entries.map((entry) => [entry.name, entry] as const)));
  const isClaudePlugin = manifestFiles.length === 0 || manifest.file.endsWith(CLAUDE_MANIFEST);
  return {
    name: getStringProperty(manifest.root, "name") || basename(directory),
    version: getStringProperty(manifest.root, "version"),
    isClaudePlugin,
    entries: [...entries.values()].map((entry) => (isClaudePlugin ? applyClaudeDefaults(entry, manifest.root) : entry)),
    documents: [manifest, ...serverDocuments],
    error: manifestError ?? contents.find((content) => content.error)?.error,
  };
}
