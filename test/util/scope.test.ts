import { expect, onTestFinished, test } from "bun:test";
import { existsSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createCaller, SCOPES_DIRECTORY } from "../../lib/util/process/caller.ts";
import { createScopeDirectory, restoreScope } from "../../lib/util/process/scope.ts";

function createHome() {
  const home = mkdtempSync(join(tmpdir(), "chatcli-test-"));
  onTestFinished(() => rmSync(home, { recursive: true, force: true }));
  return home;
}

test("a process that starts before its agent is recorded still gets the run's scope", async () => {
  const home = createHome();
  const scope = createScopeDirectory(home, "run-token");
  const pendingCaller = restoreScope(createCaller({ CHATCLI_HOME: home }, "/"));
  scope.setAgent(process.pid);
  expect((await pendingCaller).env.CHATCLI_SCOPE).toBe("run-token");
});

test("concurrent runs keep each other's scope directories, and a stale one is deleted", () => {
  const home = createHome();
  const stalePath = join(home, SCOPES_DIRECTORY, "stale");
  mkdirSync(stalePath, { recursive: true });
  const scopes = ["a", "b", "c"].map((token) => createScopeDirectory(home, token));
  scopes[1].remove();
  expect([stalePath, ...scopes.map(({ path }) => path)].map((path) => existsSync(path))).toEqual([
    false,
    true,
    false,
    true,
  ]);
});
