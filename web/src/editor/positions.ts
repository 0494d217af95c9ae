import { readStored, writeStored } from "../ui/preference";

/** The selection, and the first position in view, as offsets into the text. */
export interface ViewPosition {
  anchor: number;
  head: number;
  top: number;
}

/** A range of text to select. Lines count from 1 and columns from 0. */
export interface TextLocation {
  line: number;
  column?: number;
  length?: number;
}

export interface StoredTab extends ViewPosition {
  path: string;
  active: boolean;
}

const key = (session: string) => `editor.tabs.1.${session}`;

export function storeTabs(session: string, tabs: StoredTab[]): void {
  writeStored(key(session), JSON.stringify(tabs));
}

export function loadTabs(session: string): StoredTab[] {
  try {
    const tabs: StoredTab[] = JSON.parse(readStored(key(session)) ?? "[]");
    return tabs.filter(
      ({ path, anchor, head, top }) =>
        typeof path === "string" && [anchor, head, top].every((at) => Number.isInteger(at) && at >= 0),
    );
  } catch {
    return [];
  }
}
