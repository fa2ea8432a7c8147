/** Takes one measurement. */
export type Sampler = () => number | Promise<number>;

const DEFAULT_WAIT_TIMEOUT_MS = 60_000;

export function getMedian(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? Number.NaN;
}

/** Returns the median of each sampler. Their order rotates each round, so that noise affects all of them equally. */
export async function measureInterleaved<Name extends string>(
  roundCount: number,
  samplers: Record<Name, Sampler>,
): Promise<Record<Name, number>> {
  const series = Object.entries<Sampler>(samplers).map(([name, sampler]) => ({
    name,
    sampler,
    values: [] as number[],
  }));
  for (let round = 0; round < roundCount; round++) {
    const firstIndex = round % series.length;
    for (const { sampler, values } of [...series.slice(firstIndex), ...series.slice(0, firstIndex)])
      values.push(await sampler());
  }
  return Object.fromEntries(series.map(({ name, values }) => [name, getMedian(values)])) as Record<Name, number>;
}

export async function measureElapsedMs(operation: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await operation();
  return performance.now() - start;
}

export async function waitUntil(
  description: string,
  predicate: () => boolean,
  { intervalMs = 20, timeoutMs = DEFAULT_WAIT_TIMEOUT_MS }: { intervalMs?: number; timeoutMs?: number } = {},
): Promise<void> {
  for (const deadline = Date.now() + timeoutMs; !predicate(); await Bun.sleep(intervalMs))
    if (Date.now() > deadline) throw new Error(`timed out after ${timeoutMs} ms waiting for ${description}`);
}
