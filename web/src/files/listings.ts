import { effect, signal, untracked } from "@preact/signals";
import { ApiError } from "../api/http";
import { isShown } from "../page/layout";
import { type Entry, sortListing } from "./entries";
import { parentOf } from "./paths";
import type { FileServices } from "./services";

const MAX_CONCURRENT = 3;
/**
 * After a folder is listed, it is not listed again for COOLDOWN_MS, or for COOLDOWN_FACTOR times the
 * listing's duration if that is longer.
 */
const COOLDOWN_MS = 200;
const COOLDOWN_FACTOR = 3;
const RETRY_MS = 2000;
const TRANSIENT_ERRORS: ApiError["code"][] = [
  "unreachable",
  "unavailable",
  "not_running",
  "rate_limited",
  "limit",
];

export interface Listed {
  entries: readonly Entry[];
  truncated?: boolean;
  error?: ApiError;
}

interface Folder {
  stale: boolean;
  loading?: boolean;
  cooldownTimer?: ReturnType<typeof setTimeout>;
  /** Whether the page itself changed the folder, in which case the cooldown is skipped. */
  urgent?: boolean;
  unwatch(): void;
}

/** Keeps the listings of a set of folders up to date while the Files pane is visible. */
export class Listings {
  readonly all = signal<ReadonlyMap<string, Listed>>(new Map());

  private readonly folders = new Map<string, Folder>();
  private readonly stop: () => void;
  private loading = 0;
  private active = false;

  constructor(private readonly services: FileServices) {
    this.stop = effect(() => {
      this.active = services.connection.ready.value && isShown("files");
      untracked(() => this.refresh());
    });
  }

  /** Sets the folders to list and watch. Any others are forgotten. */
  setFolders(paths: ReadonlySet<string>): void {
    const gone = [...this.folders].filter(([path]) => !paths.has(path));
    for (const [path, folder] of gone) {
      folder.unwatch();
      clearTimeout(folder.cooldownTimer);
      this.folders.delete(path);
    }
    if (gone.length > 0) this.all.value = new Map([...this.all.peek()].filter(([path]) => paths.has(path)));
    for (const path of paths) {
      if (this.folders.has(path)) continue;
      this.folders.set(path, {
        stale: true,
        unwatch: this.services.watch.add(path, () => this.changed(path)),
      });
    }
    this.loadStale();
  }

  /** Immediately lists again the folders that match, or by default all folders. */
  refresh(chosen: (path: string) => boolean = () => true): void {
    for (const [path, folder] of this.folders) {
      if (chosen(path)) folder.stale = folder.urgent = true;
    }
    this.loadStale();
  }

  dispose(): void {
    this.stop();
    this.setFolders(new Set());
  }

  private changed(path: string): void {
    const folder = this.folders.get(path);
    if (folder) folder.stale = true;
    this.loadStale();
  }

  private loadStale(): void {
    for (const [path, folder] of this.folders) {
      if (!this.active || this.loading >= MAX_CONCURRENT) return;
      if (folder.stale && !folder.loading && (folder.urgent || !folder.cooldownTimer))
        void this.load(path, folder);
    }
  }

  private async load(path: string, folder: Folder): Promise<void> {
    clearTimeout(folder.cooldownTimer);
    Object.assign(folder, { stale: false, urgent: false, loading: true });
    this.loading++;
    const began = performance.now();
    const old = this.all.peek().get(path);
    let cooldown = COOLDOWN_MS;
    let listed: Listed;
    try {
      const { entries, truncated } = await this.services.files.list(path);
      listed = { entries: sortListing(entries, old?.entries), truncated };
    } catch (cause) {
      const error = ApiError.from(cause);
      const transient = TRANSIENT_ERRORS.includes(error.code);
      listed = transient && old ? old : { entries: [], error };
      if (transient) {
        folder.stale = true;
        cooldown = error.retryAfterMs || RETRY_MS;
      }
      if (error.code === "not_found" && path) this.changed(parentOf(path));
    }
    this.loading--;
    folder.loading = false;
    if (this.folders.get(path) === folder) {
      // Move the folder to the back of the queue, so that busy folders cannot starve the others.
      this.folders.delete(path);
      this.folders.set(path, folder);
      folder.cooldownTimer = setTimeout(
        () => {
          folder.cooldownTimer = undefined;
          this.loadStale();
        },
        Math.max(cooldown, COOLDOWN_FACTOR * (performance.now() - began)),
      );
      if (listed.entries !== old?.entries || listed.truncated !== old.truncated || listed.error !== old.error)
        this.all.value = new Map(this.all.peek()).set(path, listed);
    }
    this.loadStale();
  }
}
