import { batch, signal } from "@preact/signals";
import { toast } from "../ui/toast";
import { within } from "./paths";
import type { Row } from "./rows";
import type { Extend } from "./TreeView";

/** Moving or deleting each row takes a few requests, and the server rate-limits requests. */
const MAX_SELECTED = 200;

/** The selected rows of the file tree. */
export class Selection {
  /** The key of the row with the focus, which may not have been listed yet. */
  readonly cursor = signal<string | undefined>(undefined);
  /** The keys of the selected rows, or undefined if only the cursor's row is selected. */
  readonly marked = signal<ReadonlySet<string> | undefined>(undefined);

  /** Where a range starts. */
  private anchor?: string;

  constructor(private readonly rows: () => readonly Row[]) {}

  set(key?: string, extend?: Extend): void {
    let marked: Set<string> | undefined;
    if (key !== undefined && extend) marked = extend === "range" ? this.range(key) : this.toggle(key);
    if (marked && marked.size > MAX_SELECTED) {
      toast({ text: `At most ${MAX_SELECTED} can be selected. Use a terminal for more.` });
      return;
    }
    if (extend !== "range" || this.anchor === undefined) this.anchor = key;
    batch(() => {
      this.cursor.value = key;
      this.marked.value = marked;
    });
  }

  /** Moves the cursor to a row, and keeps the selection if the row is part of it. */
  moveCursor(key: string): void {
    if (this.marked.peek()?.has(key)) this.cursor.value = key;
    else this.set(key);
  }

  /** The row with the cursor. */
  row(): Row | undefined {
    const cursor = this.cursor.value;
    return this.rows().find(({ key }) => key === cursor);
  }

  /**
   * Returns the rows that an action on this row applies to: the visible rows selected with it, except those
   * inside a selected folder.
   */
  targetsOf(row: Row): Row[] {
    const marked = this.marked.value;
    if (!marked?.has(row.key)) return [row];
    const rows = this.rows().filter(({ key, entry }) => entry && marked.has(key));
    return rows.filter((inner) => !rows.some(({ key }) => within(key, inner.folder)));
  }

  private toggle(key: string): Set<string> {
    const cursor = this.row()?.key;
    const marked = new Set(this.marked.peek() ?? (cursor ? [cursor] : []));
    if (!marked.delete(key)) marked.add(key);
    return marked;
  }

  private range(key: string): Set<string> {
    const rows = this.rows();
    const ends = [this.anchor, key]
      .map((end) => rows.findIndex((row) => row.key === end))
      .filter((i) => i >= 0);
    return new Set(rows.slice(Math.min(...ends), Math.max(...ends) + 1).map((row) => row.key));
  }
}
