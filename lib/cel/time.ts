// Timestamps and durations: their conversions, arithmetic and accessors.
import { createConversionError } from "./conversions.ts";
import { defineFunction, defineMethod, type Overload } from "./overload.ts";
import { DURATION, TIMESTAMP, Time } from "./values.ts";

const SECOND = 1_000_000_000n;
const MIN_TIMESTAMP = -62_135_596_800n * SECOND;
const MAX_TIMESTAMP = 253_402_300_800n * SECOND - 1n;
const MAX_DURATION_SECONDS = 315_576_000_000n;
const MAX_DURATION_LENGTH = 128;
const UNIT_NANOSECONDS: Record<string, number> = { ns: 1, us: 1e3, µs: 1e3, ms: 1e6, s: 1e9, m: 6e10, h: 3.6e12 };

function createTimestamp(nanoseconds: bigint): Time {
  if (nanoseconds < MIN_TIMESTAMP || nanoseconds > MAX_TIMESTAMP)
    throw new Error(`timestamp(${nanoseconds / SECOND}) is outside the years 1 to 9999`);
  return new Time(TIMESTAMP, nanoseconds);
}

function createDuration(nanoseconds: bigint): Time {
  const seconds = nanoseconds / SECOND;
  if (seconds > MAX_DURATION_SECONDS || seconds < -MAX_DURATION_SECONDS)
    throw new Error(`a duration of ${seconds} seconds is out of range`);
  return new Time(DURATION, nanoseconds);
}

/** Parses RFC 3339. `Temporal` rejects a date such as February 30, which `Date` moves into March. */
function parseTimestamp([text]: [string]): Time {
  if (!/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)$/.test(text))
    throw createConversionError(text, "timestamp");
  return createTimestamp(Temporal.Instant.from(text).epochNanoseconds);
}

function parseDuration([text]: [string]): Time {
  if (text.length > MAX_DURATION_LENGTH || !/^[+-]?(0|((\d+(\.\d*)?|\.\d+)([nuµm]?s|m|h))+)$/.test(text))
    throw createConversionError(text, "duration");
  let nanoseconds = 0n;
  for (const [, whole, fraction = "", unit = ""] of text.matchAll(/(\d*)\.?(\d*)([a-zµ]+)/g))
    nanoseconds += (BigInt(whole + fraction) * BigInt(UNIT_NANOSECONDS[unit] ?? 0)) / 10n ** BigInt(fraction.length);
  return createDuration(text.startsWith("-") ? -nanoseconds : nanoseconds);
}

function subtractTimestamps([left, right]: [Time, Time]): Time {
  const difference = left.nanoseconds - right.nanoseconds;
  if (BigInt.asIntN(64, difference) !== difference) throw new Error("the timestamps are over 292 years apart");
  return createDuration(difference);
}

function getZonedTime({ nanoseconds }: Time, timeZone = "UTC"): Temporal.ZonedDateTime {
  return new Temporal.Instant(nanoseconds).toZonedDateTimeISO(timeZone.replace(/^(?=\d)/, "+"));
}

/** CEL counts months and days from 0, except in `getDate`, and a week from Sunday. */
const CALENDAR_FIELDS: Record<string, (time: Temporal.ZonedDateTime) => number> = {
  getFullYear: (time) => time.year,
  getMonth: (time) => time.month - 1,
  getDate: (time) => time.day,
  getDayOfMonth: (time) => time.day - 1,
  getDayOfWeek: (time) => time.dayOfWeek % 7,
  getDayOfYear: (time) => time.dayOfYear - 1,
  getHours: (time) => time.hour,
  getMinutes: (time) => time.minute,
  getSeconds: (time) => time.second,
  getMilliseconds: (time) => time.millisecond,
};

export const TIME_FUNCTIONS: Overload[] = [
  defineFunction("timestamp", [TIMESTAMP], ([time]) => time),
  defineFunction("timestamp", ["int"], ([seconds]) => createTimestamp(seconds * SECOND)),
  defineFunction("timestamp", ["string"], parseTimestamp),
  defineFunction("duration", [DURATION], ([duration]) => duration),
  defineFunction("duration", ["int"], ([seconds]) => createDuration(seconds * SECOND)),
  defineFunction("duration", ["string"], parseDuration),
  // The offset makes the division round down before 1970.
  defineFunction("int", [TIMESTAMP], ([time]) => (time.nanoseconds - MIN_TIMESTAMP) / SECOND + MIN_TIMESTAMP / SECOND),
  defineFunction("int", [DURATION], ([duration]) => duration.nanoseconds / SECOND),
  defineFunction("_+_", [DURATION, DURATION], ([a, b]) => createDuration(a.nanoseconds + b.nanoseconds)),
  defineFunction("_+_", [TIMESTAMP, DURATION], ([a, b]) => createTimestamp(a.nanoseconds + b.nanoseconds)),
  defineFunction("_+_", [DURATION, TIMESTAMP], ([a, b]) => createTimestamp(a.nanoseconds + b.nanoseconds)),
  defineFunction("_-_", [DURATION, DURATION], ([a, b]) => createDuration(a.nanoseconds - b.nanoseconds)),
  defineFunction("_-_", [TIMESTAMP, DURATION], ([a, b]) => createTimestamp(a.nanoseconds - b.nanoseconds)),
  defineFunction("_-_", [TIMESTAMP, TIMESTAMP], subtractTimestamps),
  defineMethod("getHours", [DURATION], ([duration]) => duration.nanoseconds / (3600n * SECOND)),
  defineMethod("getMinutes", [DURATION], ([duration]) => duration.nanoseconds / (60n * SECOND)),
  defineMethod("getSeconds", [DURATION], ([duration]) => duration.nanoseconds / SECOND),
  defineMethod("getMilliseconds", [DURATION], ([duration]) => (duration.nanoseconds % SECOND) / 1_000_000n),
  ...Object.entries(CALENDAR_FIELDS).flatMap(([name, getField]) => [
    defineMethod(name, [TIMESTAMP], ([time]) => BigInt(getField(getZonedTime(time)))),
    defineMethod(name, [TIMESTAMP, "string"], ([time, timeZone]) => BigInt(getField(getZonedTime(time, timeZone)))),
  ]),
];
