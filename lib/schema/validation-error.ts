import { truncateToWidth } from "../util/text/display.ts";
import { formatSuggestion } from "../util/text/suggest.ts";

/** A schema violation at `path`. Most are discarded with their alternative, so the message is formatted on demand. */
export type ValidationError = { path: (string | number)[] } & (
  | { value: unknown; expectedTypes: string[] }
  | { value: unknown; enumValues: unknown[] }
  | { value: unknown; violation: string }
  | { unknownName: string; knownNames: string[] }
  | { missingNames: string[] }
);

/** `suggestion` is empty, or a sentence with a trailing space that can start a hint. */
export interface SchemaErrorDescription {
  problem: string;
  suggestion: string;
}

const MAX_VALUE_WIDTH = 60;
const MAX_LIST_WIDTH = 300;

/** Ranks an error by how much of the value matched the alternative that rejected it. */
const RANKS = { wrongType: 0, wrongDiscriminator: 1, wrongContent: 2 };

function getRank(error: ValidationError): number {
  if ("expectedTypes" in error && error.path.length === 0) return RANKS.wrongType;
  return "enumValues" in error && error.path.length <= 1 ? RANKS.wrongDiscriminator : RANKS.wrongContent;
}

/** Selects the error to report when no alternative matches. Errors that expect another type or value are merged. */
export function selectClosestError(errors: ValidationError[]): ValidationError | undefined {
  const maxRank = errors.reduce((rank, error) => Math.max(rank, getRank(error)), 0);
  const closestErrors = errors.filter((error) => getRank(error) === maxRank);
  const [firstError] = closestErrors;
  if (!firstError || maxRank === RANKS.wrongContent) return firstError;
  const samePathErrors = closestErrors.filter(({ path }) => path[0] === firstError.path[0]);
  if ("expectedTypes" in firstError) {
    const types = samePathErrors.flatMap((error) => ("expectedTypes" in error ? error.expectedTypes : []));
    return { ...firstError, expectedTypes: [...new Set(types)] };
  }
  const values = samePathErrors.flatMap((error) => ("enumValues" in error ? error.enumValues : []));
  return { ...firstError, enumValues: [...new Set(values)] };
}

function formatValue(value: unknown): string {
  return truncateToWidth(JSON.stringify(value), MAX_VALUE_WIDTH);
}

function formatValues(values: unknown[]): string {
  return truncateToWidth(values.map(formatValue).join(", "), MAX_LIST_WIDTH);
}

function formatProblem(error: ValidationError): string {
  if ("missingNames" in error)
    return `${formatValues(error.missingNames)} ${error.missingNames.length > 1 ? "are" : "is"} required`;
  if ("unknownName" in error) return `unknown argument ${formatValue(error.unknownName)}`;
  const value = formatValue(error.value);
  if ("violation" in error) return `${value} ${error.violation}`;
  if ("enumValues" in error) return `must be one of ${formatValues(error.enumValues)}, not ${value}`;
  return `must be of type ${error.expectedTypes.join(" or ")}, not ${value}`;
}

function formatCorrection(error: ValidationError): string {
  if ("unknownName" in error) return formatSuggestion(error.unknownName, error.knownNames);
  return "expectedTypes" in error && error.expectedTypes.includes("boolean") ? "Write true or false. " : "";
}

export function describeValidationError(error: ValidationError): SchemaErrorDescription {
  const path = truncateToWidth(error.path.join("."), MAX_LIST_WIDTH);
  const problem = formatProblem(error);
  return { problem: path ? `${path}: ${problem}` : problem, suggestion: formatCorrection(error) };
}
