/** The exit code for each error code. Both are public. */
const EXIT_CODES = {
  "tool-error": 1,
  "server-error": 1,
  "model-error": 1,
  storage: 1,
  internal: 1,
  usage: 2,
  "unknown-server": 2,
  "unknown-tool": 2,
  "bad-arguments": 2,
  config: 3,
  unreachable: 4,
  "not-shared": 4,
  timeout: 5,
  refused: 6,
  untrusted: 6,
  "login-needed": 7,
  lost: 8,
  interrupted: 130,
} as const;

export type ErrorCode = keyof typeof EXIT_CODES;

/**
 * The delivery state of the request that an error belongs to.
 * - `not-sent`: it provably did not run. It never left this process, or was rejected before any handler ran.
 * - `unknown`: it was sent and no response arrived, so it may have run.
 * - `answered`: it was processed, and the error is its result.
 */
export type Delivery = "not-sent" | "unknown" | "answered";

/** The delivery that an error code implies. Exit codes 2, 3, 4, 6 and 7 guarantee that the tool did not run. */
function getDefaultDelivery(code: ErrorCode): Delivery {
  if ([2, 3, 4, 6, 7].includes(EXIT_CODES[code])) return "not-sent";
  return code === "tool-error" || code === "server-error" || code === "model-error" ? "answered" : "unknown";
}

export interface ErrorData {
  code: ErrorCode;
  message: string;
  hint: string;
}

/** An error for the user. `message` states the failure and its cause, and `hint` the next step. */
export class AppError extends Error {
  readonly code: ErrorCode;
  readonly hint: string;
  /** Defaults to what `code` implies. Use `withDelivery` to change it, which keeps the exit code consistent. */
  delivery: Delivery;

  constructor(code: ErrorCode, message: string, hint: string, cause?: unknown) {
    super(message, { cause });
    this.code = code;
    this.hint = hint;
    this.delivery = getDefaultDelivery(code);
  }

  get exitCode(): number {
    return EXIT_CODES[this.code];
  }

  toJSON(): ErrorData {
    return { code: this.code, message: this.message, hint: this.hint };
  }
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The message of a file-system error, without its errno, system call and path. */
export function getFileErrorReason(error: unknown): string {
  return getErrorMessage(error).replace(/^E[A-Z]+: |, \w+( '.*')?$/g, "");
}

/** The system's code for an error, such as `ENOENT`. */
export function getErrno(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | undefined)?.code;
  return typeof code === "string" ? code : undefined;
}

export function toAppError(error: unknown): AppError {
  if (error instanceof AppError) return error;
  const message = getErrorMessage(error);
  if (/^(ENOSPC|EDQUOT|EFBIG|EROFS|EACCES|ENOTDIR|EISDIR|ERR_SQLITE_ERROR)$/.test(getErrno(error) ?? ""))
    return new AppError("storage", message, "Check the disk's free space and the path's permissions.", error);
  return new AppError("internal", message, "Run again with CHATCLI_LOG_LEVEL=debug for a stack trace.", error);
}

export function createInterruptedError(): AppError {
  return new AppError("interrupted", "interrupted", "Any call in flight was cancelled at the server.");
}

export const OUTCOME_UNKNOWN_HINT = "The call may or may not have run. Check before you repeat it.";

/**
 * Returns `error` with the given `delivery`, and an exit code that agrees with it: a failure before the request was
 * sent becomes `unreachable` (exit 4), and one after it that would guarantee "did not run" becomes `lost` (exit 8).
 * `error` is not modified, since one abort reason can end several requests.
 */
export function withDelivery(error: unknown, delivery: "not-sent" | "unknown"): AppError {
  const original = toAppError(error);
  const { code, message, hint } = original;
  if (code === "interrupted") return Object.assign(new AppError(code, message, hint), { delivery });
  const isNotSent = original.delivery === "not-sent";
  if (delivery === "unknown") return isNotSent ? new AppError("lost", message, OUTCOME_UNKNOWN_HINT, error) : original;
  if (isNotSent) return original;
  const nextStep = hint === OUTCOME_UNKNOWN_HINT ? "Run the command again." : hint;
  return new AppError("unreachable", message, `No call was sent. ${nextStep}`, error);
}

export interface ResendOptions {
  /** A duplicate request is harmless, so an unknown outcome can be resent too. */
  idempotent?: boolean;
  /** The caller removes the cause before it resends (a new session, token or tool list), so it need not be transient. */
  afterRecovery?: boolean;
}

/**
 * Whether the request that failed with `error` can be sent again. Every resend is decided here. By default the request
 * must not have run, and the cause must be transient, which is exactly exit code 4.
 */
export function canResend(error: unknown, { idempotent, afterRecovery }: ResendOptions = {}): boolean {
  if (!(error instanceof AppError)) return false;
  if (error.delivery === "not-sent") return afterRecovery === true || error.exitCode === EXIT_CODES.unreachable;
  return error.delivery === "unknown" && idempotent === true;
}

/** Whether every process declined the request, without processing it. */
export function isDeclinedError(error: unknown): error is AppError {
  return error instanceof AppError && error.code === "not-shared";
}

export const START_SERVE_HINT = "Start it: chatcli serve --detach";

/** No process listens on `serve`'s socket. That is also briefly the case while it starts or stops. */
export class ServeNotRunningError extends AppError {
  constructor() {
    super("unreachable", "chatcli serve is not running", START_SERVE_HINT);
  }
}

export const ADD_SERVER_HINT = 'Add one with "chatcli config add", or import yours with "chatcli config import".';
