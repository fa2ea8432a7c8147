import { expect, onTestFinished, test } from "bun:test";
import { existsSync, mkdtempSync, readdirSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { FileCache } from "../../lib/util/io/file-cache.ts";
import { readBoundedBytes, readBoundedLines } from "../../lib/util/io/lines.ts";
import { collectChildOutput, startChild } from "../../lib/util/process/child.ts";
import { getProcessId } from "../../lib/util/process/process-table.ts";

async function* streamChunks(texts) {
  for (const text of texts) yield Buffer.from(text);
}

test("bounded reads give the same result wherever the chunks are split", async () => {
  const property = fc.asyncProperty(fc.array(fc.stringMatching(/^[ab\n]{0,9}$/)), async (chunks) => {
    const text = chunks.join("");
    const expectedLines = (text.match(/.*\n|.+/g) ?? []).map((line) => line.trimEnd());
    const lines = [];
    for await (const batch of readBoundedLines(streamChunks(chunks), 4)) lines.push(...batch);
    expect(lines.map(({ bytes, isTruncated }) => [String(bytes), isTruncated])).toEqual(
      expectedLines.map((line) => [line.slice(0, 4), line.length > 4]),
    );
    expect((await readBoundedBytes(streamChunks(chunks), 20))?.toString()).toBe(text.length > 20 ? undefined : text);
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test("FileCache expires and prunes only its own entries, and does not recreate a deleted home", () => {
  const home = mkdtempSync(join(tmpdir(), "chatcli-test-"));
  onTestFinished(() => rmSync(home, { recursive: true, force: true }));
  const cache = new FileCache({ home, directory: "cache", suffix: ".txt", ttlMs: 60_000, maxEntryCount: 1 });
  for (const [key, ageSeconds] of Object.entries({ expired: 90, older: 30, newest: 0 })) {
    cache.write(key, `${key} text`);
    utimesSync(`${home}/cache/${key}.txt`, 0, Date.now() / 1000 - ageSeconds);
  }
  writeFileSync(`${home}/cache/unrelated`, "");
  expect(cache.listKeys().map((key) => cache.read(key)?.text)).toEqual(["newest text", "older text", undefined]);
  cache.prune();
  expect(readdirSync(`${home}/cache`).sort()).toEqual(["newest.txt", "unrelated"]);
  rmSync(home, { recursive: true });
  cache.write("key", "text");
  expect([cache.read("key"), existsSync(home)]).toEqual([undefined, false]);
});

test("collectChildOutput returns both streams, and terminates a child whose reader rejects", async () => {
  const children = { owner: getProcessId(process.pid), add() {}, remove() {} };
  const startShell = (script) => startChild("/bin/sh", ["-c", script], { cwd: "/", env: process.env, children });
  const readOutput = async (chunks) => (await readBoundedBytes(chunks, 9))?.toString() ?? Promise.reject("too long");
  const child = await startShell("cat; echo warning >&2; sleep 60 & exit 3");
  expect(await collectChildOutput(child, { input: "input", readOutput })).toEqual({
    exitCode: 3,
    signalCode: null,
    stdout: "input",
    stderr: "warning\n",
  });
  const verboseChild = await startShell("echo 0123456789; exec sleep 60");
  expect(await collectChildOutput(verboseChild, { readOutput }).catch((error) => error)).toBe("too long");
  await verboseChild.exited;
  expect(verboseChild.process.signalCode).toBe("SIGTERM");
});
