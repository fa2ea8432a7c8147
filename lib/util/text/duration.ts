const MS_PER_UNIT: Record<string, number> = { ns: 1e-6, us: 1e-3, µs: 1e-3, μs: 1e-3, ms: 1, s: 1e3, m: 6e4, h: 36e5 };
const COMPONENT_PATTERN = /(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|μs|ms|s|m|h)/gy;
const MAX_GO_DURATION_MS = 2 ** 63 / 1e6;

/** The maximum delay that `setTimeout` accepts. */
export const MAX_TIMER_MS = 2_147_483_647;

/** Milliseconds in a duration as Go writes it (`1h30m`, `1.5s`), or undefined. */
export function parseGoDuration(text: string): number | undefined {
  const unsignedText = text.replace(/^[-+]/, "");
  if (unsignedText === "0") return 0;
  let totalMs = 0;
  let parsedLength = 0;
  for (const [part, amount, unit = ""] of unsignedText.matchAll(COMPONENT_PATTERN)) {
    totalMs += Number(amount) * (MS_PER_UNIT[unit] ?? 0);
    parsedLength += part.length;
  }
  if (parsedLength === 0 || parsedLength < unsignedText.length || totalMs > MAX_GO_DURATION_MS) return undefined;
  return text.startsWith("-") ? -totalMs : totalMs;
}

/** Milliseconds in a positive timeout: bare seconds, or a Go duration. */
export function parseTimeout(text: string): number | undefined {
  const ms = parseGoDuration(/^[\d.]+$/.test(text) ? `${text}s` : text);
  return ms !== undefined && ms > 0 ? Math.min(Math.ceil(ms), MAX_TIMER_MS) : undefined;
}

/** Formats a duration with at most two units: `500ms`, `1.5s`, `4m10s`, `3d2h`. */
export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)}ms`;
  if (ms < 60_000) return `${Number((ms / 1000).toFixed(1))}s`;
  if (ms < 36e5) return formatTwoUnits(Math.floor(ms / 1e3), 60, "m", "s");
  if (ms < 864e5) return formatTwoUnits(Math.floor(ms / 6e4), 60, "h", "m");
  return formatTwoUnits(Math.floor(ms / 36e5), 24, "d", "h");
}

function formatTwoUnits(minorCount: number, minorPerMajor: number, majorUnit: string, minorUnit: string): string {
  const major = `${Math.floor(minorCount / minorPerMajor)}${majorUnit}`;
  const remainder = minorCount % minorPerMajor;
  return remainder ? `${major}${remainder}${minorUnit}` : major;
}
