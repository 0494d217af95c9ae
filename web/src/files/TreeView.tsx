import "./tree.css";
import { ChevronRight } from "lucide-preact";
import type { ComponentChildren, HTMLAttributes } from "preact";
import { useId, useMemo, useRef } from "preact/hooks";
import { ROW_HEIGHT, useRowWindow } from "./virtual";

const TYPE_AHEAD_MS = 700;

export interface TreeRow {
  key: string;
  /** The text that type-ahead matches. */
  text: string;
  /** Level and position count from 1. */
  level: number;
  position?: number;
  siblings?: number;
  /** Undefined for a leaf. */
  expanded?: boolean;
}

/** How a row joins the selection: with Ctrl or Command, or with Shift. */
export type Extend = "toggle" | "range";

interface Props<Row> {
  label: string;
  /** Whether the tree takes the focus when its pane is focused. */
  autofocus?: boolean;
  rows: readonly Row[];
  /** The key of the selected row. The tree scrolls to it when it changes, or as soon as that row exists. */
  cursor?: string;
  /**
   * Enables multiple selection. If `marked` is set, it holds the keys of the selected rows, instead of the
   * cursor.
   */
  multiple?: { marked?: ReadonlySet<string> };
  select(row?: Row, extend?: Extend): void;
  expand(row: Row, expanded: boolean): void;
  /** Opens a leaf. If `enter` is true, the focus moves to what was opened. */
  open(row: Row, enter: boolean): void;
  /** Is called first for each key, with the focused row. It calls preventDefault if it handles the key. */
  onKey?(event: KeyboardEvent, row: Row | undefined, element: HTMLElement): void;
  attributes(row: Row): HTMLAttributes<HTMLDivElement>;
  children(row: Row): ComponentChildren;
}

/**
 * Returns the index of the next row whose text begins with what was typed, searching from start and wrapping
 * around.
 */
function seek(rows: readonly TreeRow[], start: number, typed: string): number | undefined {
  for (let i = 0; i < rows.length; i++) {
    const at = (start + i) % rows.length;
    if (rows[at]?.text.slice(0, typed.length).toLowerCase() === typed) return at;
  }
  return undefined;
}

/** A virtualized ARIA tree. Only the rows in view, and the focused row, are rendered. */
export function TreeView<Row extends TreeRow>(props: Props<Row>) {
  const { rows, cursor, multiple, select, expand, open } = props;
  const id = useId();
  const selected = useMemo(() => rows.findIndex(({ key }) => key === cursor), [rows, cursor]);
  // When the selected row is removed, the focus stays at the same index.
  const focusIndex = useRef(0);
  if (selected >= 0) focusIndex.current = selected;
  const at = Math.min(focusIndex.current, rows.length - 1);
  const { ref, indexes, page, measure, scrollTo } = useRowWindow(
    rows,
    at,
    selected >= 0 ? cursor : undefined,
  );
  const typed = useRef({ text: "", at: 0 });

  function activate(row: Row, enter: boolean) {
    select(row);
    if (row.expanded === undefined) open(row, enter);
    else expand(row, !row.expanded);
  }
  function go(index = at, extend?: Extend) {
    const to = Math.max(0, Math.min(index, rows.length - 1));
    select(rows[to], extend);
    scrollTo(to);
  }
  function typeAhead(char: string, before: string) {
    const text = before + char.toLowerCase();
    // The same letter again steps through the rows that begin with it.
    const repeated = [...text].every((other) => other === text[0]);
    let match = before ? seek(rows, at, text) : undefined;
    if (repeated) match ??= seek(rows, at + 1, text[0] ?? "");
    go(match ?? at);
    return text;
  }
  function onKeyDown(event: KeyboardEvent) {
    const row = rows[at];
    if (event.target !== ref.current || !ref.current) return;
    props.onKey?.(event, row, document.getElementById(`${id}-${at}`) ?? ref.current);
    const chord = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
    if (!row || event.defaultPrevented || chord || event.key === "Shift") return;
    const before = event.timeStamp - typed.current.at < TYPE_AHEAD_MS ? typed.current.text : "";
    const parent = () =>
      row.level > 1 ? rows.findLastIndex(({ level }, i) => i < at && level < row.level) : undefined;
    const firstChild = () => ((rows[at + 1]?.level ?? 0) > row.level ? at + 1 : undefined);
    const extend = event.shiftKey ? "range" : undefined;
    const moves: Record<string, () => void> = {
      ArrowDown: () => go(at + 1, extend),
      ArrowUp: () => go(at - 1, extend),
      PageDown: () => go(at + page, extend),
      PageUp: () => go(at - page, extend),
      Home: () => go(0, extend),
      End: () => go(rows.length, extend),
      ArrowRight: () => (row.expanded === false ? activate(row, false) : go(firstChild() ?? at)),
      ArrowLeft: () => (row.expanded ? activate(row, false) : go(parent() ?? at)),
      Enter: () => activate(row, true),
      " ": () => activate(row, false),
    };
    const move = event.key === " " && before ? undefined : moves[event.key];
    if (!move && [...event.key].length > 1) return;
    event.preventDefault();
    move?.();
    typed.current = { text: move ? "" : typeAhead(event.key, before), at: event.timeStamp };
  }
  function click(event: MouseEvent, row: Row) {
    if (event.target instanceof Element && event.target.closest("input, button")) return;
    if (multiple && event.shiftKey) return select(row, "range");
    if (multiple && (event.ctrlKey || event.metaKey)) return select(row, "toggle");
    // The second click of a double click must not toggle a folder back.
    if (event.detail !== 2 || row.expanded === undefined) activate(row, event.detail === 2);
  }

  return (
    <div
      ref={ref}
      class="tree"
      role="tree"
      tabIndex={0}
      aria-label={props.label}
      aria-multiselectable={multiple !== undefined}
      data-autofocus={props.autofocus || undefined}
      aria-activedescendant={at >= 0 ? `${id}-${at}` : undefined}
      onScroll={measure}
      onKeyDown={onKeyDown}
      onClick={(event) => event.target instanceof Element && event.target.matches(".tree, .rows") && select()}
    >
      <div class="rows" style={{ height: `${(rows.length + 1) * ROW_HEIGHT}px` }}>
        {indexes.map((i) => {
          const row = rows[i];
          if (!row) return null;
          return (
            // biome-ignore lint/a11y/useKeyWithClickEvents: the tree takes the keys.
            // biome-ignore lint/a11y/useFocusableInteractive: the tree keeps the focus, and names its row.
            <div
              key={row.key}
              id={`${id}-${i}`}
              class={i === at ? "tree-row current" : "tree-row"}
              style={{ top: `${i * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px`, "--level": row.level }}
              role="treeitem"
              aria-level={row.level}
              aria-posinset={row.position}
              aria-setsize={row.siblings}
              aria-expanded={row.expanded}
              aria-selected={multiple?.marked?.has(row.key) ?? i === selected}
              onClick={(event) => click(event, row)}
              {...props.attributes(row)}
            >
              {row.expanded !== undefined && <ChevronRight class="twisty" />}
              {props.children(row)}
            </div>
          );
        })}
      </div>
    </div>
  );
}
