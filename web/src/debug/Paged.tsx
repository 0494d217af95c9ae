import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../api/http";
import { sentence } from "../ui/Message";
import type { Debugging } from "./debugging";

/**
 * An error is shown only after this delay. It may just mean that the program has resumed, and that update
 * arrives within this time.
 */
const DOUBT_MS = 250;

interface Props<T> {
  debugging: Debugging;
  /**
   * Identifies the list. When it changes, the old pages stay, marked as stale, until the first new page
   * arrives.
   */
  of: string;
  class?: string;
  load(offset: number): Promise<T>;
  /** Renders the items. It is given the `listKey` that the pages were loaded under. */
  children(pages: T[], of: string): ComponentChildren;
}

/** A paginated list that is loaded from a stopped program. */
export function Paged<T extends { next_offset?: number }>({
  debugging,
  of,
  class: style,
  load,
  children,
}: Props<T>) {
  const [got, setGot] = useState<{ of: string; pages: T[]; error?: ApiError }>();
  const latest = useRef(0);
  const held = debugging.held.value;
  async function extend(pages: T[]) {
    const round = ++latest.current;
    const result = await load(pages.at(-1)?.next_offset ?? 0).then(
      (page) => ({ pages: [...pages, page] }),
      async (cause) => {
        await new Promise((done) => setTimeout(done, DOUBT_MS));
        return { pages, error: ApiError.from(cause) };
      },
    );
    if (round === latest.current) setGot({ of, ...result });
  }
  useEffect(() => {
    if (held && (got?.of !== of || got.error)) void extend([]);
    return () => void latest.current++;
  }, [of, held]);

  if (!got)
    return (
      <ul class={style}>
        <li class="debug-note late">Loading…</li>
      </ul>
    );
  const { pages, error } = got;
  return (
    <ul class={style} aria-busy={!held || got.of !== of}>
      {children(pages, got.of)}
      {error && <li class="debug-note problem">{sentence(error.message)}</li>}
      {(error || !!pages.at(-1)?.next_offset) && (
        <li>
          <button type="button" class="debug-row more" onClick={() => held && got.of === of && extend(pages)}>
            {error ? "Try again" : "Show more"}
          </button>
        </li>
      )}
    </ul>
  );
}
