/** The edit distance with transpositions, or Infinity if the lengths differ by more than `maxDistance`. */
function computeEditDistance(a: string, b: string, maxDistance: number): number {
  if (Math.abs(a.length - b.length) > maxDistance) return Infinity;
  let secondLastRow: number[] = [];
  let lastRow = Array.from({ length: b.length + 1 }, (_, j) => j);
  for (let i = 1; i <= a.length; i++) {
    const row = [i];
    for (let j = 1; j <= b.length; j++) {
      const substitutionCost = (lastRow[j - 1] ?? 0) + (a[i - 1] === b[j - 1] ? 0 : 1);
      const transpositionCost =
        a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1] ? (secondLastRow[j - 2] ?? Infinity) + 1 : Infinity;
      row.push(Math.min(substitutionCost, transpositionCost, (lastRow[j] ?? 0) + 1, (row[j - 1] ?? 0) + 1));
    }
    [secondLastRow, lastRow] = [lastRow, row];
  }
  return lastRow[b.length] ?? Infinity;
}

/** The candidate that `word` is most likely a typo of. The default `maxDistance` is strict enough to reject input. */
export function findClosestMatch(
  word: string,
  candidates: Iterable<string>,
  maxDistance = word.length > 7 ? 2 : 1,
): string | undefined {
  let closest: string | undefined;
  let minDistance = maxDistance + 1;
  for (const candidate of candidates) {
    const editDistance = computeEditDistance(word.toLowerCase(), candidate.toLowerCase(), maxDistance);
    if (editDistance < minDistance) [closest, minDistance] = [candidate, editDistance];
  }
  return closest;
}

/** The candidates that contain `word`, ignoring separators, or that it is a typo of. The best match is first. */
export function findSimilarNames(word: string, candidates: string[]): string[] {
  const normalizeName = (name: string): string => name.toLowerCase().replace(/[-_. ]/g, "");
  const normalizedWord = normalizeName(word);
  const superstrings =
    normalizedWord.length < 3 ? [] : candidates.filter((name) => normalizeName(name).includes(normalizedWord));
  const closest = findClosestMatch(word, candidates, superstrings.length > 0 ? undefined : getLenientMaxDistance(word));
  return [
    ...new Set([...(closest === undefined ? [] : [closest]), ...superstrings.sort((a, b) => a.length - b.length)]),
  ];
}

function getLenientMaxDistance(word: string): number {
  return Math.min(4, Math.max(2, Math.ceil(word.length / 3)));
}

/** Returns `Did you mean "x"? ` as the prefix of a hint, or an empty string. */
export function formatSuggestion(word: string, candidates: Iterable<string>): string {
  const match = findClosestMatch(word, candidates, getLenientMaxDistance(word));
  return match === undefined ? "" : `Did you mean "${match}"? `;
}
