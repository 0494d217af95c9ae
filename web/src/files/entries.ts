import type { FileEntry } from "../protocol.gen";

/** A folder's entry, with its sort key. */
export interface Entry extends FileEntry {
  sortKey: string;
}

/**
 * Returns a key that sorts naturally under plain string comparison, which is many times faster than a
 * collator. Each number is prefixed with its length.
 */
function sortKey({ name, kind }: FileEntry): string {
  const natural = name
    .normalize("NFD")
    .toLowerCase()
    .replace(/0*(\d+)|[\u0300-\u036f]/g, (_, digits = "") =>
      digits ? `0${String.fromCharCode(digits.length)}${digits}` : "",
    );
  return `${kind === "folder" ? 0 : 1}${natural}\0${name}`;
}

const same = (a: FileEntry, b: FileEntry) =>
  a.kind === b.kind && a.link === b.link && a.ignored === b.ignored;

/**
 * Sorts a listing: folders first, then by name, with numbers by value. It leaves out .git. Entries that are
 * in `old` are reused, and if nothing has changed it returns `old` itself.
 */
export function sortListing(listing: FileEntry[], old: readonly Entry[] = []): readonly Entry[] {
  const fresh = new Map<string, FileEntry>();
  for (const entry of listing) fresh.set(entry.name, entry);
  fresh.delete(".git");
  const entries = old.filter((entry) => {
    const now = fresh.get(entry.name);
    if (!now || !same(now, entry)) return false;
    fresh.delete(entry.name);
    return true;
  });
  if (fresh.size === 0 && entries.length === old.length) return old;
  for (const entry of fresh.values()) entries.push({ ...entry, sortKey: sortKey(entry) });
  return entries.sort((a, b) => (a.sortKey < b.sortKey ? -1 : 1));
}
