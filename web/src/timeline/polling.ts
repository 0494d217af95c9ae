import { useEffect, useState } from "preact/hooks";
import { ApiError } from "../api/http";

const MIN_INTERVAL_MS = 1500;
/** The next poll waits this many times the last load's duration, so that a large project is not kept busy. */
const COOLDOWN_FACTOR = 5;

/** Runs load when the component mounts. If `live` is true, it keeps polling while the page is visible. */
export function usePolling<T>(load: () => Promise<T>, live: boolean): { value?: T; error?: ApiError } {
  const [result, setResult] = useState<{ value?: T; error?: ApiError }>({});
  useEffect(() => {
    let timer: ReturnType<typeof setTimeout> | undefined;
    let current = true;
    async function poll(first: boolean) {
      const began = performance.now();
      if (first || !document.hidden) {
        const next = await load().then(
          (value) => ({ value }),
          (cause) => ({ error: ApiError.from(cause) }),
        );
        if (current) setResult(next);
      }
      const cooldown = Math.max(MIN_INTERVAL_MS, COOLDOWN_FACTOR * (performance.now() - began));
      if (current && live) timer = setTimeout(() => poll(false), cooldown);
    }
    void poll(true);
    return () => {
      current = false;
      clearTimeout(timer);
    };
  }, []);
  return result;
}
