import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { formatDuration, parseGoDuration, parseTimeout } from "../../lib/util/text/duration.ts";

const MS_PER_UNIT = { ns: 1e-6, us: 1e-3, µs: 1e-3, ms: 1, s: 1e3, m: 6e4, h: 36e5 };
const partArbitrary = fc.record({
  whole: fc.nat(999),
  tenths: fc.option(fc.nat(9)),
  unit: fc.constantFrom(...Object.keys(MS_PER_UNIT)),
});
const partsArbitrary = fc.array(partArbitrary, { minLength: 1, maxLength: 4 });
const formatParts = (parts) =>
  parts.map(({ whole, tenths, unit }) => `${whole}${tenths === null ? "" : `.${tenths}`}${unit}`).join("");

test("a duration is the sum of its parts", async () => {
  const property = fc.property(partsArbitrary, (parts) => {
    const expectedMs = parts.reduce(
      (total, { whole, tenths, unit }) => total + (whole + (tenths ?? 0) / 10) * MS_PER_UNIT[unit],
      0,
    );
    expect(parseGoDuration(formatParts(parts))).toBeCloseTo(expectedMs, 3);
    expect(parseGoDuration(`-${formatParts(parts)}`)).toBeCloseTo(-expectedMs, 3);
  });
  await fc.assert(property, { seed: 1 });
});

test("a duration with a prefix or a suffix is invalid", async () => {
  const property = fc.property(partsArbitrary, fc.constantFrom("5", " ", "in", "1d", "\n", "e3s"), (parts, suffix) => {
    expect(parseGoDuration(formatParts(parts) + suffix)).toBeUndefined();
    expect(parseGoDuration(`x${formatParts(parts)}`)).toBeUndefined();
  });
  await fc.assert(property, { seed: 2 });
});

test("edge cases parse as in Go", () => {
  expect(["0", "+0", ".5s", "5.s", "1h30m"].map(parseGoDuration)).toEqual([0, 0, 500, 5000, 5_400_000]);
  for (const text of ["", "5", "s", ".s", "-", "5M", "5min", "1d", "3000000h"])
    expect(parseGoDuration(text)).toBeUndefined();
});

test("a timeout is seconds or a duration, and positive", () => {
  expect(["2", "0.5", "500ms", "9999h", "0", "-1s"].map(parseTimeout)).toEqual([
    2000,
    500,
    500,
    2 ** 31 - 1,
    undefined,
    undefined,
  ]);
  expect([500, 1500, 250_000, 36e5, 266e6].map(formatDuration)).toEqual(["500ms", "1.5s", "4m10s", "1h", "3d1h"]);
});
