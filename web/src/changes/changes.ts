import { batch, signal } from "@preact/signals";
import { ApiError } from "../api/http";
import type { EditorServices } from "../editor/services";
import type { GitChange, GitStatus } from "../protocol.gen";
import { GitApi } from "./api";

const POLL_MS = 3000;
const GATHER_MS = 150;
/**
 * The next status read waits this many times the last read's duration, so that polling uses at most 5% of a
 * core.
 */
const RESTRAINT = 20;

export const AREAS = ["conflicts", "staged", "unstaged"] as const;
export type Area = (typeof AREAS)[number];

/** The project's git status, kept up to date while the page is visible. */
export class Changes {
  readonly git: GitApi;
  readonly status = signal<GitStatus | undefined>(undefined);
  /** Why the last read failed. The status is then out of date. */
  readonly error = signal<ApiError | undefined>(undefined);

  private readonly ended = new AbortController();
  private timer?: ReturnType<typeof setTimeout>;
  private due = Number.POSITIVE_INFINITY;
  private restUntil = 0;
  private reading = Promise.resolve();
  private queued?: Promise<void>;
  private last = "";

  constructor(readonly services: EditorServices) {
    this.git = new GitApi(services.connection.id);
    const soon = () => this.schedule(GATHER_MS);
    const { signal } = this.ended;
    const stops = [
      services.connection.ready.subscribe(soon),
      services.watch.addAny(soon),
      services.editor.onSave(soon),
    ];
    for (const stop of stops) signal.addEventListener("abort", stop);
    document.addEventListener("visibilitychange", soon, { signal });
  }

  /** How many files have changed, for the tab. */
  get count(): number {
    return this.status.value?.files ?? 0;
  }

  list(area: Area): GitChange[] {
    return this.status.value?.[area].changes ?? [];
  }

  /** Reads the status again, after any read that is in progress. */
  refresh(): Promise<void> {
    this.queued ??= this.reading.then(() => {
      this.queued = undefined;
      this.reading = this.read();
      return this.reading;
    });
    return this.queued;
  }

  /**
   * Awaits a request and then refreshes the status, because even a failed request may have done part of its
   * work.
   */
  async after<T>(request: Promise<T>): Promise<T> {
    try {
      return await request;
    } finally {
      await this.refresh();
    }
  }

  dispose(): void {
    this.ended.abort();
    clearTimeout(this.timer);
  }

  private schedule(waitMs: number): void {
    const due = Math.max(performance.now() + waitMs, this.restUntil);
    if (due >= this.due || this.ended.signal.aborted) return;
    clearTimeout(this.timer);
    this.due = due;
    this.timer = setTimeout(() => {
      this.due = Number.POSITIVE_INFINITY;
      if (this.services.connection.ready.peek() && !document.hidden) void this.refresh();
    }, due - performance.now());
  }

  private async read(): Promise<void> {
    try {
      const status = await this.git.status();
      this.restUntil = performance.now() + status.costMs * RESTRAINT;
      const text = JSON.stringify({ ...status, costMs: 0 });
      batch(() => {
        if (text !== this.last) this.status.value = status;
        this.error.value = undefined;
      });
      this.last = text;
    } catch (cause) {
      this.error.value = ApiError.from(cause);
      this.restUntil = performance.now() + POLL_MS;
    }
    this.schedule(POLL_MS);
  }
}
