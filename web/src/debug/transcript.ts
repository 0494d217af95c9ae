import { signal } from "@preact/signals";
import { ApiError } from "../api/http";
import type { DebugVariable } from "../protocol.gen";
import { formatBytes } from "../ui/size";
import type { DebugApi } from "./api";

/** The most characters, and the most entries, that are kept. */
const MAX_TEXT = 100_000;
const MAX_ENTRIES = 300;

type NewEntry =
  | { kind: "output" | "input" | "problem" | "note"; text: string }
  /** `stop` is the key of the stop during which the result's ref is valid. */
  | { kind: "result"; result: DebugVariable; stop: string };

export type Entry = NewEntry & { key: number };

/** The debug console of one run of a program: its output, and what this page has evaluated in it. */
export class Transcript {
  readonly entries = signal<readonly Entry[]>([]);
  readonly error = signal<ApiError | undefined>(undefined);
  private cursor = 0;
  private end = 0;
  private reading = false;
  private count = 0;

  constructor(
    private readonly api: DebugApi,
    private readonly id: number,
  ) {}

  add(item: NewEntry): void {
    const entries = [...this.entries.peek()];
    const last = entries.at(-1);
    if (item.kind === "output" && last?.kind === "output")
      entries.splice(-1, 1, { ...last, text: (last.text + item.text).slice(-MAX_TEXT) });
    else entries.push({ ...item, key: this.count++ });
    let size = 0;
    const tooOld = entries.findLastIndex((entry) => {
      size += entry.kind === "output" ? entry.text.length : 0;
      return size > 2 * MAX_TEXT;
    });
    this.entries.value = entries.slice(tooOld + 1).slice(-MAX_ENTRIES);
  }

  clear(): void {
    this.entries.value = [];
  }

  /** Reads the output up to the cursor `end`. A failure is stored in `error`. */
  async read(end: number): Promise<void> {
    this.end = end;
    if (this.reading) return;
    this.reading = true;
    try {
      while (this.cursor < this.end) {
        const from = Math.max(this.cursor, this.end - MAX_TEXT);
        const { text, cursor, lost = 0 } = await this.api("get_output", { id: this.id, cursor: from });
        const skipped = from - this.cursor + lost;
        if (skipped > 0) this.add({ kind: "note", text: `${formatBytes(skipped)} of output is left out.` });
        if (text) this.add({ kind: "output", text });
        this.cursor = cursor;
        if (cursor <= from) break;
      }
      this.error.value = undefined;
    } catch (cause) {
      this.error.value = ApiError.from(cause);
    } finally {
      this.reading = false;
    }
  }
}
