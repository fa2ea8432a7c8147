import { expect, onTestFinished, test } from "bun:test";
import { mkdtempSync, readdirSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { tryAcquireLock } from "../../lib/util/io/lock.ts";

const LOCK_MODULE = join(import.meta.dirname, "../../lib/util/io/lock.ts");
const CONTENDER = join(import.meta.dirname, "../fixtures/programs/lock-contender.ts");

function createDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "chatcli-lock-"));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  return directory;
}

async function runBun(...args) {
  const child = Bun.spawn([process.execPath, ...args], { stderr: "pipe" });
  return { stdout: await child.stdout.text(), stderr: await child.stderr.text(), exitCode: await child.exited };
}

test("contending processes exclude each other without an error, although lock files reuse inode numbers", async () => {
  const directory = createDirectory();
  const results = await Promise.all(Array.from({ length: 6 }, () => runBun(CONTENDER, directory, "2000")));
  for (const result of results)
    expect(result).toEqual({ stdout: expect.stringMatching(/^[1-9]/), stderr: "", exitCode: 0 });
});

test("a failed attempt in the holder's own process keeps the lock, also through a symlink", async () => {
  const directory = createDirectory();
  const path = join(directory, "lock");
  const probeScript = `import { tryAcquireLock } from ${JSON.stringify(LOCK_MODULE)};
    const releaseLock = tryAcquireLock(${JSON.stringify(path)});
    releaseLock?.();
    console.log(releaseLock ? "acquired" : "held");`;
  symlinkSync(directory, join(directory, "alias"));
  const releaseLock = tryAcquireLock(path);
  expect(tryAcquireLock(path)).toBeUndefined();
  expect(tryAcquireLock(join(directory, "alias/lock"))).toBeUndefined();
  expect((await runBun("-e", probeScript)).stdout).toBe("held\n");
  releaseLock();
  expect(readdirSync(directory)).toEqual(["alias"]);
  expect((await runBun("-e", probeScript)).stdout).toBe("acquired\n");
});
