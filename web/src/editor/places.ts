import { recall, remember } from "../ui/preference";

/** The selection, and the first position in view, as offsets into the text. */
export interface Place {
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

export interface KeptTab extends Place {
  path: string;
  active: boolean;
}

const key = (session: string) => `editor.tabs.1.${session}`;

export function rememberTabs(session: string, tabs: KeptTab[]): void {
  remember(key(session), JSON.stringify(tabs));
}

export function recallTabs(session: string): KeptTab[] {
  try {
    const tabs: KeptTab[] = JSON.parse(recall(key(session)) ?? "[]");
    return tabs.filter(
      ({ path, anchor, head, top }) =>
        typeof path === "string" && [anchor, head, top].every((at) => Number.isInteger(at) && at >= 0),
    );
  } catch {
    return [];
  }
}
