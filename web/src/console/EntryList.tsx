import { ArrowDown } from "lucide-preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { copy } from "../ui/clipboard";
import { toast } from "../ui/toast";
import { EntryRow } from "./EntryRow";
import { asText, type Row } from "./rows";

/** How many rows are drawn at first, and added by each "Show earlier entries". */
const PAGE = 300;
/** A scroll position within this many pixels of the bottom counts as the bottom. */
const NEAR = 8;

export async function copyRows(rows: Row[]): Promise<void> {
  if (await copy(rows.map(asText).join("\n"))) toast({ text: "Copied" });
}

const atEnd = (box: Element) => box.scrollHeight - box.scrollTop - box.clientHeight < NEAR;
const itemOf = (event: Event) => (event.target as Element).closest<HTMLElement>(".entry");

/** The list of entries. It scrolls to new entries unless the user has scrolled up. */
export function EntryList({ rows }: { rows: Row[] }) {
  const scroller = useRef<HTMLDivElement>(null);
  /** While the user has scrolled up: the sequence number of the first rendered row. */
  const [from, setFrom] = useState<number>();
  const [opened, setOpened] = useState<readonly number[]>([]);
  const [focused, setFocused] = useState<number>();
  const following = from === undefined;
  const held = following ? -1 : rows.findIndex(({ entry }) => entry.seq >= from);
  const start = held < 0 ? Math.max(rows.length - PAGE, 0) : held;
  const rendered = rows.slice(start);
  const current = rendered.find(({ entry }) => entry.seq === focused) ?? rendered.at(-1);
  const stayAt = (index: number) => setFrom(rows[Math.max(index, 0)]?.entry.seq);
  const rowOf = (event: Event) => rendered.find(({ entry }) => `${entry.seq}` === itemOf(event)?.dataset.seq);

  const lastTop = useRef(0);
  const follow = useRef(() => {});
  follow.current = () => {
    const box = scroller.current;
    if (!box || !following) return;
    box.scrollTop = box.scrollHeight;
    lastTop.current = box.scrollTop;
  };
  useLayoutEffect(() => follow.current(), [rows, following, opened]);
  useEffect(() => {
    const observer = new ResizeObserver(() => follow.current());
    if (scroller.current) observer.observe(scroller.current);
    return () => observer.disconnect();
  }, []);

  function onScroll(box: Element): void {
    if (atEnd(box)) setFrom(undefined);
    else if (following && box.scrollTop < lastTop.current) stayAt(start);
    lastTop.current = box.scrollTop;
  }

  function expand({ entry: { seq } }: Row, open = !opened.includes(seq)): void {
    const others = opened.filter((other) => other !== seq);
    setOpened(open ? [...others, seq] : others);
    // Stop auto-scrolling, so that the expanded entry stays in view.
    const box = scroller.current;
    if (open && box && box.scrollHeight > box.clientHeight && seq !== rendered.at(-1)?.entry.seq)
      stayAt(start);
  }

  function onClick(event: MouseEvent): void {
    const row = rowOf(event);
    const action = (event.target as Element).closest("button")?.dataset.action;
    if (row && action === "toggle") expand(row);
    if (row && action === "copy") void copyRows([row]);
  }

  function onKeyDown(event: KeyboardEvent): void {
    const [row, item] = [rowOf(event), itemOf(event)];
    if (!row || !item) return;
    const go = (to?: Element | null) => to instanceof HTMLElement && to.focus();
    const actions: Record<string, false | (() => void)> = {
      ArrowUp: () => go(item.previousElementSibling),
      ArrowDown: () => go(item.nextElementSibling),
      Home: () => go(item.parentElement?.firstElementChild),
      End: () => go(item.parentElement?.lastElementChild),
      ArrowRight: () => expand(row, true),
      ArrowLeft: () => expand(row, false),
      Enter: event.target === item && (() => expand(row)),
      c: (event.ctrlKey || event.metaKey) && !getSelection()?.toString() && (() => copyRows([row])),
    };
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  return (
    <div class="entries">
      <div ref={scroller} class="entries-scroll" onScroll={(event) => onScroll(event.currentTarget)}>
        {start > 0 && (
          <button type="button" class="entries-earlier" onClick={() => stayAt(start - PAGE)}>
            Show earlier entries
          </button>
        )}
        <ul
          aria-label="Console entries"
          onClick={onClick}
          onKeyDown={onKeyDown}
          onFocusIn={(event) => setFocused(rowOf(event)?.entry.seq)}
        >
          {rendered.map((row) => (
            <EntryRow
              key={row.entry.seq}
              {...row}
              open={opened.includes(row.entry.seq)}
              current={row === current}
            />
          ))}
        </ul>
      </div>
      {!following && (
        <button type="button" class="entries-latest floating" onClick={() => setFrom(undefined)}>
          <ArrowDown />
          Latest
        </button>
      )}
    </div>
  );
}
