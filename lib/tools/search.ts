// Ranks tools by BM25 over their names, servers, descriptions and arguments. It keeps no index, since a command has
// only one query: the texts are tokenized once, and only the query's terms are counted.
import { stemmer } from "stemmer";
import type { Tool } from "../protocol/mcp.ts";
import { isObject } from "../util/json/values.ts";
import { findClosestMatch } from "../util/text/suggest.ts";

interface Searchable {
  server: string;
  tool: Tool;
}

/** BM25's usual values for term frequency saturation (k1) and length normalization (b). */
const BM25_K1 = 1.2;
const BM25_B = 0.75;
const MAX_TEXT_LENGTH = 4000;
const MAX_QUERY_WORD_COUNT = 64;
/** A stop word affects the rank, as in "pdf to text", but does not make a tool a match by itself. */
const STOP_WORD = /^(an?|and|by|for|from|in|is|it|of|on|or|the|to|with)$/;

/** Words that tools use for the same action or thing. */
const SYNONYMS = [
  "get fetch retrieve read obtain load show view",
  "create make generate add insert",
  "write save store",
  "delete remove erase drop",
  "search find query lookup locate",
  "update edit modify change set",
  "run execute",
  "calculate compute",
  "folder directory",
  "image picture photo",
].map((group) => group.split(" ").map(stemmer));

/** Splits camelCase and snake_case too. Chinese and Japanese have no spaces, so each of their characters is a word. */
function tokenizeText(text: string): string[] {
  const spaced = text.slice(0, MAX_TEXT_LENGTH).replace(/([a-z])([A-Z])/g, "$1 $2");
  return spaced.toLowerCase().match(/[a-z\u00df-\u1fff\uac00-\ud7af]+|\d+|[\u3040-\u9fff]/g) ?? [];
}

function describeArguments({ inputSchema }: Tool): string {
  const properties = isObject(inputSchema) && isObject(inputSchema.properties) ? inputSchema.properties : {};
  return Object.entries(properties)
    .map(([key, property]) =>
      isObject(property) ? `${key} ${property.description ?? ""} ${property.enum ?? ""}` : key,
    )
    .join(" ");
}

const FIELDS: { weight: number; getText: (item: Searchable) => string }[] = [
  { weight: 3, getText: ({ tool }) => tool.name },
  { weight: 1, getText: ({ server }) => server },
  { weight: 1, getText: ({ tool }) => `${tool.title ?? ""} ${tool.description ?? ""}` },
  { weight: 0.3, getText: ({ tool }) => describeArguments(tool) },
];

/** A URL or a path in a query indicates the kind of tool. Its own words are ignored. */
function tokenizeQuery(query: string): string[] {
  const normalized = query.replace(/https?:\/\/\S+/g, "url").replace(/(?<!\S)[~.]*\/\S+/g, "file path");
  return [...new Set(tokenizeText(normalized))].slice(0, MAX_QUERY_WORD_COUNT);
}

/** Returns the words of `vocabulary` that match `queryWord`, each with its weight. */
function findVariants(queryWord: string, vocabulary: Map<string, string[]>): Map<string, number> {
  // `vocabulary` is grouped by two-letter prefix, which a stem shares with its word, so few words are stemmed.
  const findByPrefix = (word: string): string[] => vocabulary.get(word.slice(0, 2)) ?? [];
  const findInflections = (stem: string): string[] => findByPrefix(stem).filter((word) => stemmer(word) === stem);
  const stem = stemmer(queryWord);
  const variants = new Map<string, number>();
  for (const word of SYNONYMS.find((group) => group.includes(stem))?.flatMap(findInflections) ?? [])
    variants.set(word, 0.5);
  for (const word of findByPrefix(queryWord))
    if (queryWord.length > 3 && word.startsWith(queryWord)) variants.set(word, 0.5);
  for (const word of findInflections(stem)) variants.set(word, word === queryWord ? 1 : 0.8);
  const correction =
    variants.size === 0 && queryWord.length > 4 && findClosestMatch(queryWord, [...vocabulary.values()].flat());
  return correction ? findVariants(correction, vocabulary) : variants;
}

/** The tools that match some word of a query, best first. */
export function searchTools<T extends Searchable>(items: T[], query: string, limit: number): T[] {
  const fields = FIELDS.map(({ weight, getText }) => ({
    weight,
    texts: items.map((item) => tokenizeText(getText(item))),
  }));
  const vocabulary = Map.groupBy(new Set(fields.flatMap(({ texts }) => texts).flat()), (word) => word.slice(0, 2));
  const terms = tokenizeQuery(query).map((queryWord) => ({
    queryWord,
    variants: findVariants(queryWord, vocabulary),
    counts: new Map<number, number>(),
  }));
  const matchedWords = new Set(terms.flatMap(({ variants }) => [...variants.keys()]));

  for (const { weight, texts } of fields) {
    const averageLength = texts.reduce((sum, words) => sum + words.length, 0) / items.length;
    for (const [index, words] of texts.entries()) {
      const normalizedWeight = weight / (1 - BM25_B + (BM25_B * words.length) / averageLength);
      for (const word of words.filter((each) => matchedWords.has(each))) {
        for (const { variants, counts } of terms) {
          const variantWeight = variants.get(word);
          if (variantWeight) counts.set(index, (counts.get(index) ?? 0) + normalizedWeight * variantWeight);
        }
      }
    }
  }

  const scores = new Map<number, number>();
  for (const { counts } of terms) {
    const inverseFrequency = Math.log(1 + (items.length - counts.size + 0.5) / (counts.size + 0.5));
    for (const [index, count] of counts)
      scores.set(index, (scores.get(index) ?? 0) + (inverseFrequency * count) / (count + BM25_K1));
  }
  const significantTerms = terms.filter(({ queryWord }) => !STOP_WORD.test(queryWord));
  const matches = [...scores].filter(([index]) => significantTerms.some(({ counts }) => counts.has(index)));
  const ranked = matches.sort(([a, scoreA], [b, scoreB]) => scoreB - scoreA || a - b);
  return ranked.slice(0, limit).map(([index]) => items[index] as T);
}
