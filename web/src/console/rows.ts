import type { ConsoleEntry } from "../protocol.gen";

/** An entry, and how many times in a row it came. */
export interface Row {
  entry: ConsoleEntry;
  count: number;
}

function same({ port, event: a }: ConsoleEntry, { port: other, event: b }: ConsoleEntry): boolean {
  const keys = ["text", "level", "kind", "stack", "path"] as const;
  return port === other && keys.every((key) => a[key] === b[key]);
}

export function collapseRepeats(entries: readonly ConsoleEntry[]): Row[] {
  const rows: Row[] = [];
  for (const entry of entries) {
    const last = rows.at(-1);
    if (last && same(last.entry, entry)) last.count++;
    else rows.push({ entry, count: 1 });
  }
  return rows;
}

export const sourceOf = ({ port, event }: ConsoleEntry) => `:${port}${event.path}`;

/** Returns the entries that contain the text, ignoring case. */
export function matching(entries: readonly ConsoleEntry[], words: string): readonly ConsoleEntry[] {
  const wanted = words.trim().toLowerCase();
  if (!wanted) return entries;
  return entries.filter((entry) =>
    [entry.event.text, entry.event.stack, sourceOf(entry)].some((text) =>
      text?.toLowerCase().includes(wanted),
    ),
  );
}

/**
 * Escapes control and bidirectional characters, so that an entry cannot disguise itself, and a copy of it
 * holds no terminal escape sequence.
 */
export function escapeControls(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(/[^\P{Cc}\t\n]|[\u202a-\u202e\u2066-\u2069]/gu, (found) => {
    const code = found.charCodeAt(0);
    return code < 0x20 ? String.fromCharCode(0x2400 + code) : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

export function asText({ entry: { event }, count }: Row): string {
  const stack = event.stack ? `\n${event.stack}`.replaceAll("\n", "\n    ") : "";
  return escapeControls(`${event.text}${count > 1 ? ` (${count} times)` : ""}${stack}`);
}
