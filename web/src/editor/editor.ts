import { signal } from "@preact/signals";
import type { VNode } from "preact";
import type { Bench } from "../shell/bench";

export interface OpenOptions {
  /** Selects this place. Lines count from 1 and columns from 0. */
  at?: { line: number; column?: number; length?: number };
  /** Whether the editor takes the focus. It does by default. */
  focus?: boolean;
}

/** A tab that another panel draws, such as a diff. It is not kept across reloads. */
export interface GuestTab {
  /** Showing the same key again selects the tab that has it. */
  key: string;
  title: string;
  content: VNode;
}

export class Editor {
  /** The path of the file in the active tab. */
  readonly activePath = signal<string | undefined>(undefined);

  constructor(readonly bench: Bench) {}

  /** The paths of the open files, the last used first. */
  recent(): string[] {
    return [];
  }

  open(_path: string, _options?: OpenOptions): void {}

  show(_tab: GuestTab): void {}

  /** Follows a file or folder that this page has moved, keeping unsaved text. */
  moved(_from: string, _to: string): void {}

  /** Calls saved after each save, until the result is called. */
  onSave(_saved: (path: string) => void): () => void {
    return () => {};
  }

  dispose(): void {}
}
