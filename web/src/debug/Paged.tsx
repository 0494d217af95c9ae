import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../api/http";
import { asSentence } from "../ui/Message";
import type { Debugging } from "./debugging";

/**
 * An error is shown only after this delay. It may just mean that the program has resumed, and that update
 * arrives within this time.
 */
const ERROR_DELAY_MS = 250;

interface Props<T> {
  debugging: Debugging;
  /**
   * Identifies the list. When it changes, the old pages stay, marked as stale, until the first new page
   * arrives.
   */
  listKey: string;
  class?: string;
  load(offset: number): Promise<T>;
  /** Renders the items. It is given the `listKey` that the pages were loaded under. */
  children(pages: T[], listKey: string): ComponentChildren;
}

/** A paginated list that is loaded from a stopped program. */
export function Paged<T extends { next_offset?: number }>({
  debugging,
  listKey,
  class: style,
  load,
  children,
}: Props<T>) {
  const [loaded, setLoaded] = useState<{ listKey: string; pages: T[]; error?: ApiError }>();
  const latest = useRef(0);
  const held = debugging.atStop.value;
  async function loadNextPage(pages: T[]) {
    const request = ++latest.current;
    const result = await load(pages.at(-1)?.next_offset ?? 0).then(
      (page) => ({ pages: [...pages, page] }),
      async (cause) => {
        await new Promise((done) => setTimeout(done, ERROR_DELAY_MS));
        return { pages, error: ApiError.from(cause) };
      },
    );
    if (request === latest.current) setLoaded({ listKey, ...result });
  }
  useEffect(() => {
    if (held && (loaded?.listKey !== listKey || loaded.error)) void loadNextPage([]);
    return () => void latest.current++;
  }, [listKey, held]);

  if (!loaded)
    return (
      <ul class={style}>
        <li class="debug-note delayed">Loading…</li>
      </ul>
    );
  const { pages, error } = loaded;
  return (
    <ul class={style} aria-busy={!held || loaded.listKey !== listKey}>
      {children(pages, loaded.listKey)}
      {error && <li class="debug-note problem">{asSentence(error.message)}</li>}
      {(error || !!pages.at(-1)?.next_offset) && (
        <li>
          <button
            type="button"
            class="debug-row more"
            onClick={() => held && loaded.listKey === listKey && loadNextPage(pages)}
          >
            {error ? "Try again" : "Show more"}
          </button>
        </li>
      )}
    </ul>
  );
}
