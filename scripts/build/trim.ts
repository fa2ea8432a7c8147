// Lists the code that the binary omits to stay small. Only tests that run the compiled binary exercise these omissions.
import { readFileSync } from "node:fs";

/**
 * Runtime features that neither chatcli nor its libraries use. The compiler cannot prove that, because some libraries
 * index `globalThis` with computed keys. A call to a removed feature throws ERR_FEATURE_REMOVED.
 */
export const REMOVED_FEATURES: Bun.Build.TrimFeature[] = [
  "archive",
  "bun-info",
  "bundler",
  "cli",
  "color",
  "cron",
  "csrf",
  "diff",
  "fs-router",
  "html-rewriter",
  "http3",
  "image",
  "inspector",
  "interpreter",
  "intl-segmenter",
  "jit",
  "json5",
  "jsonc",
  "jsonl",
  "macros",
  "markdown",
  "module-graph",
  "native-code",
  "node-vm",
  "open-in-editor",
  "password",
  "plugin",
  "profiler",
  "redis",
  "reload",
  "s3",
  "secrets",
  "semver",
  "shadow-realm",
  "shell",
  "sql",
  "test",
  "toml",
  "udp",
  "webassembly",
  "websocket",
  "webview",
  "worker",
  "xml",
  "yaml",
];

/**
 * Replaces every API resource of the OpenAI SDK except `chat` with an empty class. The client's constructor
 * instantiates all resources, which defeats tree shaking.
 */
export const OPENAI_CHAT_ONLY_PLUGIN: Bun.BunPlugin = {
  name: "openai-chat-only",
  setup(build: Bun.PluginBuilder): void {
    const transpiler = new Bun.Transpiler({ loader: "js" });
    build.onLoad({ filter: /\/node_modules\/openai\/resources\/(?!chat\/|index\.)/ }, ({ path }) => {
      const exportNames = transpiler.scan(readFileSync(path, "utf8")).exports;
      return { loader: "js", contents: exportNames.map((name) => `export class ${name} {}`).join("\n") };
    });
  },
};

/**
 * Replaces `Intl.Segmenter` with the class from unicode-segmenter. Terminal output needs only grapheme clusters, and
 * the built-in class brings 3 MB of dictionaries for word boundaries.
 */
export const GRAPHEME_SEGMENTER_PLUGIN: Bun.BunPlugin = {
  name: "grapheme-segmenter",
  setup(build: Bun.PluginBuilder): void {
    build.onLoad({ filter: /\.[cm]?[jt]s$/ }, ({ path }) => {
      const source = readFileSync(path, "utf8");
      if (!source.includes("new Intl.Segmenter(")) return undefined;
      const replacement = 'new (require("unicode-segmenter/intl-adapter").Segmenter)(';
      return { contents: source.replaceAll("new Intl.Segmenter(", replacement) };
    });
  },
};
