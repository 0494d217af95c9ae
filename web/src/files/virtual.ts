import { useLayoutEffect, useRef, useState } from "preact/hooks";

export const ROW_HEIGHT = matchMedia("(pointer: coarse)").matches ? 36 : 24;
const MARGIN_ROWS = 10;

/**
 * Virtualizes a scrolling list. It returns the indexes to render: the rows in view, and the row at index
 * `at`. It scrolls to that row once for each new `target`, and keeps the view still when rows above it are
 * added or removed.
 */
export function useRowWindow(rows: readonly { key: string }[], at: number, target?: string) {
  const ref = useRef<HTMLDivElement>(null);
  const [first, setFirst] = useState(0);
  const [page, setPage] = useState(0);
  const drawn = useRef(rows);
  const reached = useRef<string | undefined>(undefined);

  function measure() {
    if (!ref.current) return;
    setFirst(Math.floor(ref.current.scrollTop / ROW_HEIGHT));
    setPage(Math.floor(ref.current.clientHeight / ROW_HEIGHT));
  }
  function scrollTo(index: number) {
    const list = ref.current;
    if (!list) return;
    const top = index * ROW_HEIGHT;
    list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight));
    measure();
  }

  useLayoutEffect(() => {
    const observer = new ResizeObserver(measure);
    if (ref.current) observer.observe(ref.current);
    return () => observer.disconnect();
  }, []);

  // Read the offset before the rows are redrawn, since a shorter list would clamp it.
  const offset = drawn.current === rows ? 0 : (ref.current?.scrollTop ?? 0);
  useLayoutEffect(() => {
    const was = Math.floor(offset / ROW_HEIGHT);
    const anchor = drawn.current[was]?.key;
    drawn.current = rows;
    const now = offset > 0 && rows[was]?.key !== anchor ? rows.findIndex(({ key }) => key === anchor) : -1;
    if (ref.current && now >= 0) ref.current.scrollTop = offset + (now - was) * ROW_HEIGHT;
    measure();
  }, [rows]);

  useLayoutEffect(() => {
    if (!ref.current?.clientHeight || target === reached.current) return;
    reached.current = target;
    if (target !== undefined) scrollTo(at);
  }, [target, page]);

  const [from, to] = [Math.max(0, first - MARGIN_ROWS), Math.min(rows.length, first + page + MARGIN_ROWS)];
  const indexes = Array.from({ length: Math.max(0, to - from) }, (_, i) => from + i);
  if (at >= 0 && at < from) indexes.unshift(at);
  else if (at >= to) indexes.push(at);
  return { ref, indexes, page, measure, scrollTo };
}
