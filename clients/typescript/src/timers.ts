// Timers that an abort signal can end, from the parts that every runtime has.

const LONGEST_MS = 2 ** 31 - 1; // setTimeout fires at once for anything longer

/** Rejects after `ms` or at an abort, even if `work` ignores the signal that it is given. */
export async function within<T>(
  ms: number,
  outer: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  outer?.throwIfAborted();
  const controller = new AbortController();
  let stop: (reason: unknown) => void;
  const stopped = new Promise<never>((_, reject) => {
    stop = (reason) => {
      reject(reason);
      controller.abort(reason);
    };
  });
  const onAbort = () => stop(outer?.reason);
  const onTimeout = () => stop(new Error(`no reply in ${ms / 1000} s`));
  const timer = setTimeout(onTimeout, Math.min(ms, LONGEST_MS));
  outer?.addEventListener("abort", onAbort);
  try {
    return await Promise.race([stopped, work(controller.signal)]);
  } finally {
    clearTimeout(timer);
    outer?.removeEventListener("abort", onAbort);
  }
}

/** Resolves after `ms`, or at an abort. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return within(ms, signal, () => new Promise<void>(() => {})).catch(() => {});
}

/** A pause that does not keep the process alive. */
export function pauseInBackground(ms: number): Promise<void> {
  return new Promise((resolve) => (setTimeout(resolve, ms) as { unref?(): void }).unref?.());
}
