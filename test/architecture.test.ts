import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { PROJECT_ROOT } from "./support/test-environment.ts";

/** The modules of each layer, lowest first. A module imports only from itself and from lower layers. */
const LAYERS = [
  ["lib/util"],
  ["lib/cel", "lib/config", "lib/protocol", "lib/schema"],
  ["lib/agent", "lib/channels", "lib/mcp", "lib/registry", "lib/tools"],
  ["lib/client", "lib/gateway", "lib/instances", "lib/triggers"],
  ["lib/daemon"],
  ["cmd"],
];
const MAX_FILES_PER_DIRECTORY = 16;
const WARM_CALL_ENTRY_POINTS = ["cmd/chatcli.ts", "cmd/cli/run.ts", "cmd/call/call.ts"];

const sourcePaths = [...new Bun.Glob("{cmd,lib}/**/*.ts").scanSync(PROJECT_ROOT)].sort();
const readSource = (path) => readFileSync(join(PROJECT_ROOT, path), "utf8");
const getModule = (path) => /^(cmd|lib\/[^/]+)/.exec(path)?.[0];
const getLayerIndex = (path) => LAYERS.findIndex((modules) => modules.includes(getModule(path)));
const resolveImport = (path, specifier) => (specifier.startsWith(".") ? join(dirname(path), specifier) : specifier);

/** The project files that `path` imports, type-only imports included. `prefix` matches the text before a specifier. */
function listImports(path, prefix) {
  const matches = readSource(path).matchAll(new RegExp(`(?:${prefix})"(\\.[^"]+\\.ts)"`, "g"));
  return [...matches].map(([, specifier]) => resolveImport(path, specifier));
}

function findReachable(graph, startPaths) {
  const reachable = new Set(startPaths);
  for (const path of reachable) for (const importedPath of graph.get(path) ?? []) reachable.add(importedPath);
  return reachable;
}

test("every source file belongs to a layer", () => {
  expect(sourcePaths.filter((path) => getLayerIndex(path) < 0)).toEqual([]);
});

test("a module imports only from lower layers", () => {
  const violations = sourcePaths.flatMap((path) =>
    listImports(path, "from |import\\(|require\\(")
      .filter((imported) => getModule(imported) !== getModule(path) && getLayerIndex(imported) >= getLayerIndex(path))
      .map((imported) => `${path} -> ${imported}`),
  );
  expect(violations).toEqual([]);
});

test("static imports form no cycle", () => {
  const graph = new Map(sourcePaths.map((path) => [path, listImports(path, "from ")]));
  expect(sourcePaths.filter((path) => findReachable(graph, graph.get(path)).has(path))).toEqual([]);
});

test("no name is exported twice, or re-exported", () => {
  const declaration = /^export (?:abstract |async )?(?:function\*?|const|let|class|interface|type) (\w+)/gm;
  const exports = sourcePaths.flatMap((path) =>
    [...readSource(path).matchAll(declaration)].map(([, name]) => ({ name, path })),
  );
  const duplicates = [...Map.groupBy(exports, ({ name }) => name)]
    .map(([name, declarations]) => ({ name, paths: [...new Set(declarations.map(({ path }) => path))] }))
    .filter(({ paths }) => paths.length > 1)
    .map(({ name, paths }) => `${name}: ${paths.join(", ")}`);
  const reexporters = sourcePaths.filter((path) => /^export (type )?[{*]/m.test(readSource(path)));
  expect([...duplicates, ...reexporters]).toEqual([]);
});

test(`no directory has more than ${MAX_FILES_PER_DIRECTORY} source files`, () => {
  const oversized = [...Map.groupBy(sourcePaths, dirname)].filter(
    ([, paths]) => paths.length > MAX_FILES_PER_DIRECTORY,
  );
  expect(oversized.map(([directory, paths]) => `${directory}: ${paths.length} files`)).toEqual([]);
});

test("a warm call loads no library, and no module of the runtime", () => {
  const transpiler = new Bun.Transpiler({ loader: "ts" });
  const listRuntimeImports = (path) =>
    transpiler
      .scan(readSource(path))
      .imports.filter(({ kind }) => kind === "import-statement")
      .map((imported) => resolveImport(path, imported.path));
  const graph = new Map(sourcePaths.map((path) => [path, listRuntimeImports(path)]));
  const loaded = findReachable(graph, WARM_CALL_ENTRY_POINTS);
  expect([...loaded].filter((path) => !graph.has(path))).toEqual(["package.json"]);
});

test("only the entry point uses the process's arguments, environment, working directory or exit", () => {
  const paths = sourcePaths.filter((path) => /process\.(env|argv|exit\(|cwd\()/.test(readSource(path)));
  // fetch.ts hides the proxy variables from Deno, and reads none.
  expect(paths).toEqual(["cmd/chatcli.ts", "cmd/cli/main.ts", "cmd/cli/run.ts", "lib/util/net/fetch.ts"]);
});
