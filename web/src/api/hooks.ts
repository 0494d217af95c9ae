import { useEffect, useState } from "preact/hooks";
import { ApiError } from "./http";

interface Loaded<T> {
  value?: T;
  error?: ApiError;
  reload(): void;
}

/** Runs load when the component mounts, and again on reload. */
export function useLoad<T>(load: () => Promise<T>): Loaded<T> {
  const [result, setResult] = useState<Omit<Loaded<T>, "reload">>({});
  const [reloads, setReloads] = useState(0);
  useEffect(() => {
    let current = true;
    load().then(
      (value) => current && setResult({ value }),
      (cause) => current && setResult({ error: ApiError.from(cause) }),
    );
    return () => {
      current = false;
    };
  }, [reloads]);
  return { ...result, reload: () => setReloads((n) => n + 1) };
}

interface Action {
  busy: boolean;
  error?: ApiError;
  run(task: () => Promise<unknown>): Promise<void>;
}

/** Tracks the progress and error of a button's request. It ignores a second request while one is running. */
export function useAction(): Action {
  const [state, setState] = useState<Omit<Action, "run">>({ busy: false });
  async function run(task: () => Promise<unknown>) {
    if (state.busy) return;
    setState({ busy: true });
    try {
      await task();
      setState({ busy: false });
    } catch (cause) {
      setState({ busy: false, error: ApiError.from(cause) });
    }
  }
  return { ...state, run };
}
