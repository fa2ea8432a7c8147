import { describe, expect, test } from "bun:test";
import * as fc from "fast-check";
import { createEntry } from "../../lib/config/file/entry.ts";
import { createInstanceSpec, describeKeyDifference } from "../../lib/instances/instance-spec.ts";
import { selectEvictions } from "../../lib/instances/pool.ts";

const PROCESS_ATTRIBUTES = { user: "0", network: "a", certificates: "", sandbox: "", limits: "0", "CI job": "" };
const STDIO_SPEC = { command: "server", env: { TOKEN: "${NAMED:-}" } };
const REMOTE_SPEC = { url: "https://example.com/mcp", headers: { Authorization: "${NAMED:-none}" } };

function computeKey(spec, { env, confinement, shared, ...caller } = {}) {
  return createInstanceSpec(createEntry("s", "object", "file", spec, { shared }), {
    cwd: "/work",
    umask: 0o22,
    env: { HOME: "/home/me", PATH: "/bin:/usr/bin", ...env },
    confinement: { ...PROCESS_ATTRIBUTES, ...confinement },
    ...caller,
  }).key;
}

const CALLER_CHANGES = {
  named: { env: { NAMED: "other" } },
  inherited: { env: { AWS_PROFILE: "prod" } },
  directory: { cwd: "/elsewhere" },
  umask: { umask: 0o77 },
  limits: { confinement: { limits: "19" } },
  network: { confinement: { network: "b" } },
  proxy: { env: { HTTPS_PROXY: "http://proxy:8080" } },
};

describe.each([
  ["a stdio server", STDIO_SPEC, {}, "named inherited directory umask limits network proxy"],
  ["a stdio server with a fixed cwd", { ...STDIO_SPEC, cwd: "/srv" }, {}, "named inherited umask limits network proxy"],
  ["a remote server", REMOTE_SPEC, {}, "named network proxy"],
  ["a stdio server in a session", STDIO_SPEC, { session: "a" }, "named"],
  ["a remote server in a session", REMOTE_SPEC, { session: "a" }, "named proxy"],
  ["a shared server", STDIO_SPEC, { shared: true }, "named"],
])("%s", (_, spec, base, expected) => {
  test(`gets another instance for exactly: ${expected}`, () => {
    const differingChanges = Object.keys(CALLER_CHANGES).filter(
      (name) => computeKey(spec, { ...base, ...CALLER_CHANGES[name] }).text !== computeKey(spec, base).text,
    );
    expect(differingChanges.join(" ")).toBe(expected);
  });
});

test("each session has its own key, unless the entry is shared", () => {
  const listKeyTexts = (shared) =>
    [undefined, "a", "b"].map((session) => computeKey(STDIO_SPEC, { session, shared }).text);
  expect([new Set(listKeyTexts(false)).size, new Set(listKeyTexts(true)).size]).toEqual([3, 1]);
});

test("ignored variables do not count, unless the entry names one", () => {
  const env = {
    ...{ TERM: "xterm", TMUX_PANE: "%3", SHLVL: "4", PWD: "/link", MAKELEVEL: "1", MAKEFLAGS: "s", SSHPASS: "" },
    ...{ PARALLEL_SEQ: "7", TMPDIR: "/tmp", GITHUB_OUTPUT: "/step-2", CHATCLI_LOG_LEVEL: "debug" },
    PATH: "/bin:/usr/bin:/bin",
  };
  expect(computeKey(STDIO_SPEC, { env }).text).toBe(computeKey(STDIO_SPEC).text);
  for (const spec of [
    { command: "server", env: { PANE: "${TMUX_PANE}" } },
    { command: "sh", args: ["-c", "server $TMUX_PANE"] },
  ])
    expect(computeKey(spec, { env }).text).not.toBe(computeKey(spec).text);
});

test.each([
  "PARALLEL_API_KEY",
  "GITHUB_TOKEN",
  "TERMINUS_TOKEN",
  "TERM_API_KEY",
  "WT_TOKEN",
  "MAKE_API_KEY",
  "SSHPASS",
  "TMPDIR",
  "SSH_AUTH_SOCK",
])("%s counts, although it resembles an ignored variable", (name) =>
  expect(computeKey(STDIO_SPEC, { env: { [name]: "x" } }).text).not.toBe(computeKey(STDIO_SPEC).text),
);

test("two environments share a stdio server only if they are equal, and a difference shows no value", async () => {
  const env = fc.dictionary(
    fc.constantFrom("A", "B", "AB"),
    fc.constantFrom("", "secret", '","B":"secret', "B=secret"),
  );
  await fc.assert(
    fc.property(env, env, (a, b) => {
      const [first, second] = [computeKey(STDIO_SPEC, { env: a }), computeKey(STDIO_SPEC, { env: b })];
      expect(first.text === second.text).toBe(Bun.deepEquals({ ...a }, { ...b }));
      expect(describeKeyDifference(first, second)).toMatch(
        first.text === second.text ? /^$/ : /^environment \([AB, ]+\)$/,
      );
    }),
    { seed: 12, numRuns: 300 },
  );
});

test("the oldest idle instances are evicted: beyond 4 of an entry, and beyond 32 in all", () => {
  const createIdleInstances = (entryCount, countPerEntry) =>
    Array.from({ length: entryCount * countPerEntry }, (_, index) => ({
      entryId: `e${index % entryCount}`,
      idleSince: index,
    }));
  const listIdleTimes = (list) => list.map(({ idleSince }) => idleSince).sort((a, b) => a - b);
  expect(listIdleTimes(selectEvictions(createIdleInstances(2, 5)))).toEqual([0, 1]);
  expect(listIdleTimes(selectEvictions(createIdleInstances(35, 1)))).toEqual([0, 1, 2]);
  expect(selectEvictions(createIdleInstances(8, 4))).toEqual([]);
});
