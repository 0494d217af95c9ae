import { MaxListing } from "../protocol.gen";
import { asSentence } from "../ui/Message";
import { count } from "./count";
import type { Entry } from "./entries";
import type { Listed } from "./listings";
import { join, printable } from "./paths";
import type { TreeRow } from "./TreeView";

/** The key of the row in which a new name is typed. No path holds a NUL. */
export const DRAFT = "\0draft";

/**
 * A row of the file tree. Its key is its path, unless it has no entry: then it is the draft row, or a note
 * about its folder.
 */
export interface Row extends TreeRow {
  /** The parent folder. */
  folder: string;
  entry?: Entry;
}

function note({ error, truncated }: Listed): string | undefined {
  if (error) return asSentence(error.message);
  return truncated ? `Only ${MaxListing.toLocaleString("en")} entries are shown.` : undefined;
}

/** The rows of the tree from top to bottom, and the folders whose listings they need. */
export function flatten(listings: ReadonlyMap<string, Listed>, open: ReadonlySet<string>, draftIn?: string) {
  const rows: Row[] = [];
  const folders = new Set<string>();
  function walk(folder: string, level: number) {
    folders.add(folder);
    const listed = listings.get(folder);
    const text = listed && note(listed);
    if (folder === draftIn) rows.push({ key: DRAFT, text: "", folder, level });
    if (text) rows.push({ key: `${folder}\0note`, text, folder, level });
    listed?.entries.forEach((entry, i, { length: siblings }) => {
      const key = join(folder, entry.name);
      const expanded = entry.kind === "folder" ? open.has(key) : undefined;
      rows.push({ key, text: entry.name, folder, level, position: i + 1, siblings, expanded, entry });
      if (expanded) walk(key, level + 1);
    });
  }
  walk("", 1);
  return { rows, folders };
}

/**
 * Returns the folder for something that is created or dropped at a row. With no row, that is the project's
 * root.
 */
export function folderAt(row?: Row): string {
  return row?.entry?.kind === "folder" ? row.key : (row?.folder ?? "");
}

/** Describes the rows for a message: the name of a single row, or else their number. */
export function describeRows(rows: Row[]): string {
  return rows.length === 1 ? `“${printable(rows[0]?.text ?? "")}”` : count(rows.length, "item");
}
