import { useEffect, useState } from "preact/hooks";
import { ApiError } from "../api/http";

const LEAST_REST_MS = 1500;
/** How many times as long as a load took the next one waits, so that a large project is not kept busy. */
const LEISURE = 5;

/** Runs load when the component appears and, if live, again and again while the page is in view. */
export function useFollowing<T>(load: () => Promise<T>, live: boolean): { value?: T; error?: ApiError } {
  const [result, setResult] = useState<{ value?: T; error?: ApiError }>({});
  useEffect(() => {
    let timer: ReturnType<typeof setTimeout> | undefined;
    let current = true;
    async function round(first: boolean) {
      const began = performance.now();
      if (first || !document.hidden) {
        const next = await load().then(
          (value) => ({ value }),
          (cause) => ({ error: ApiError.from(cause) }),
        );
        if (current) setResult(next);
      }
      const rest = Math.max(LEAST_REST_MS, LEISURE * (performance.now() - began));
      if (current && live) timer = setTimeout(() => round(false), rest);
    }
    void round(true);
    return () => {
      current = false;
      clearTimeout(timer);
    };
  }, []);
  return result;
}
