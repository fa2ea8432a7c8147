type Unit = "×" | "%" | " MB" | " MiB" | " ms" | "/s" | "";

export interface Threshold {
  limit: number;
  unit: Unit;
  sign: "≤" | "≥";
}

export function requireAtMost(limit: number, unit: Unit = "×"): Threshold {
  return { limit, unit, sign: "≤" };
}

export function requireAtLeast(limit: number, unit: Unit = "×"): Threshold {
  return { limit, unit, sign: "≥" };
}

/** The ratios that count as "linear" and "constant" cost. The margins allow only for measurement noise. */
export const LINEAR_THRESHOLD: Threshold = requireAtMost(1.5);
export const CONSTANT_THRESHOLD: Threshold = requireAtMost(1.25);

const verdictCounts = { met: 0, MISSED: 0 };

function formatNumber(value: number): string {
  return value.toLocaleString("en", value < 1000 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
}

/** Prints one row. `detail` gives the measurements behind `value`. */
export function reportValue(label: string, value: number, threshold?: Threshold, detail = ""): void {
  let verdictColumn = "";
  if (threshold) {
    const verdict = (threshold.sign === "≤" ? value <= threshold.limit : value >= threshold.limit) ? "met" : "MISSED";
    verdictCounts[verdict]++;
    verdictColumn = `${threshold.sign} ${formatNumber(threshold.limit)}${threshold.unit}`.padEnd(11) + verdict;
  }
  const valueColumn = formatNumber(value) + (threshold?.unit ?? "×");
  console.log(`  ${label.padEnd(49)}${valueColumn.padStart(9)}  ${verdictColumn}`.trimEnd());
  if (detail) console.log(`    ${detail}`);
}

/** Prints the ratio of `subject` to `baseline`. */
export function reportRatio(
  label: string,
  subject: number,
  baseline: number,
  threshold?: Threshold,
  unit: Unit = " ms",
): void {
  reportValue(
    label,
    subject / baseline,
    threshold,
    `${formatNumber(subject)}${unit} against ${formatNumber(baseline)}${unit}`,
  );
}

export function formatSummary(): string {
  return `${verdictCounts.met} met, ${verdictCounts.MISSED} missed.`;
}
