import { batch, signal } from "@preact/signals";
import { ApiError } from "../api/http";
import type { EditorServices } from "../editor/services";
import type { GitChange, GitStatus } from "../protocol.gen";
import { GitApi } from "./api";

const POLL_MS = 3000;
const DEBOUNCE_MS = 150;
/**
 * The next status read waits this many times the last read's duration, so that polling uses at most 5% of a
 * core.
 */
const COOLDOWN_FACTOR = 20;

export const AREAS = ["conflicts", "staged", "unstaged"] as const;
export type Area = (typeof AREAS)[number];

/** The project's git status, kept up to date while the page is visible. */
export class Changes {
  readonly git: GitApi;
  readonly status = signal<GitStatus | undefined>(undefined);
  /** Why the last read failed. The status is then out of date. */
  readonly error = signal<ApiError | undefined>(undefined);

  private readonly lifetime = new AbortController();
  private timer?: ReturnType<typeof setTimeout>;
  private due = Number.POSITIVE_INFINITY;
  private cooldownUntil = 0;
  private reading = Promise.resolve();
  private queued?: Promise<void>;
  private last = "";

  constructor(readonly services: EditorServices) {
    this.git = new GitApi(services.connection.id);
    const soon = () => this.schedule(DEBOUNCE_MS);
    const { signal } = this.lifetime;
    const cleanups = [
      services.connection.ready.subscribe(soon),
      services.watch.addAny(soon),
      services.editor.onSave(soon),
    ];
    for (const stop of cleanups) signal.addEventListener("abort", stop);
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
  async refreshAfter<T>(request: Promise<T>): Promise<T> {
    try {
      return await request;
    } finally {
      await this.refresh();
    }
  }

  dispose(): void {
    this.lifetime.abort();
    clearTimeout(this.timer);
  }

  private schedule(waitMs: number): void {
    const due = Math.max(performance.now() + waitMs, this.cooldownUntil);
    if (due >= this.due || this.lifetime.signal.aborted) return;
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
      this.cooldownUntil = performance.now() + status.costMs * COOLDOWN_FACTOR;
      const text = JSON.stringify({ ...status, costMs: 0 });
      batch(() => {
        if (text !== this.last) this.status.value = status;
        this.error.value = undefined;
      });
      this.last = text;
    } catch (cause) {
      this.error.value = ApiError.from(cause);
      this.cooldownUntil = performance.now() + POLL_MS;
    }
    this.schedule(POLL_MS);
  }
}
