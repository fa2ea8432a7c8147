/** Settles as `promise` does, or rejects with the signal's reason first. The underlying operation is not cancelled. */
export function raceWithAbort<T>(promise: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const removeListener = onAbort(signal, () => reject(signal.reason));
    promise.then(resolve, reject).then(removeListener);
  });
}

/** Calls `listener` when the signal aborts, or at once if it has. Returns a function that removes the listener. */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  if (signal.aborted) listener();
  else signal.addEventListener("abort", listener);
  return () => signal.removeEventListener("abort", listener);
}

export function waitForAbort(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => onAbort(signal, () => resolve()));
}

/** Waits for `promise` to settle, for at most `timeoutMs`. It never rejects. */
export function waitWithTimeout(timeoutMs: number, promise: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, timeoutMs);
    const finish = (): void => resolve(clearTimeout(timer));
    promise.then(finish, finish);
  });
}

/** Resolves after `timeoutMs`, or as soon as `signal` aborts. */
export function sleepUntilAborted(timeoutMs: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(() => resolve(removeListener()), timeoutMs);
    const removeListener = onAbort(signal, () => resolve(clearTimeout(timer)));
  });
}
