import { useEffect, useState } from "preact/hooks";
import { ApiError } from "../api/http";

const TIMEOUT_MS = 120_000;

interface Latest<T> {
  /** The latest result. While busy, it belongs to an earlier key. */
  value?: T;
  error?: ApiError;
  busy: boolean;
}

/** Runs a debounced request for each key, and aborts the request when the key changes. */
export function useLatestRequest<T>(
  key: string,
  waitMs: number,
  request: (abortOn: AbortSignal) => Promise<T>,
): Latest<T> {
  const [answer, setAnswer] = useState<Omit<Latest<T>, "busy"> & { key?: string }>({});
  useEffect(() => {
    const stale = new AbortController();
    const timer = setTimeout(async () => {
      const result = await request(AbortSignal.any([stale.signal, AbortSignal.timeout(TIMEOUT_MS)])).then(
        (value) => ({ value }),
        (cause) => ({ error: ApiError.from(cause) }),
      );
      if (!stale.signal.aborted) setAnswer({ key, ...result });
    }, waitMs);
    return () => {
      clearTimeout(timer);
      stale.abort();
    };
  }, [key]);
  return { ...answer, busy: answer.key !== key };
}
