import {
  batch,
  computed,
  effect,
  type ReadonlySignal,
  type Signal,
  signal,
  untracked,
} from "@preact/signals";
import { ApiError } from "../api/http";
import type { Expected } from "../files/api";
import { parentOf } from "../files/paths";
import type { FileServices } from "../files/services";
import { UTF8 } from "./decode";
import { type OnDisk, readDisk } from "./disk";
import type { Draft, Drafts } from "./drafts";
import type { TextLocation, ViewPosition } from "./positions";
import type { Buffer, BufferFile, Merge } from "./text/buffer";
import { loadCodeMirror } from "./WithCodeMirror";

/**
 * A delay before a changed file is read. It lets a program finish writing, and limits reads in a busy folder.
 */
const REFRESH_DELAY_MS = 150;

/** A draft is written whole, so a long draft is written less often. */
const draftDelay = (length: number) => Math.min(50 + length / 1000, 3000);

/** What a file's tab needs from the editor that holds it. */
export interface TabOwner {
  readonly services: FileServices;
  readonly drafts: Drafts;
  /** The tab that is on the screen. */
  readonly visible: ReadonlySignal<{ key: string } | undefined>;
  notifySaved(path: string): void;
}

function ancestorsOf(path: string): string[] {
  return path === "" ? [] : [parentOf(path), ...ancestorsOf(parentOf(path))];
}

/**
 * An open file. It holds the state on disk and the user's buffer, and loads, saves and merges between them.
 */
export class FileTab implements BufferFile {
  readonly path: Signal<string>;
  /** What was last seen on disk. */
  readonly disk = signal<OnDisk | undefined>(undefined);
  readonly buffer = signal<Buffer | undefined>(undefined);
  readonly readError = signal<ApiError | undefined>(undefined);
  readonly saveError = signal<ApiError | undefined>(undefined);
  readonly saving = signal(false);
  /** Whether an SVG is shown as its text. */
  readonly asText = signal(false);
  readonly dirty = computed(() => this.buffer.value?.dirty.value ?? this.recovered !== undefined);
  /** Whether the disk no longer has the version that the text started from. */
  readonly stale = computed(() => {
    const [disk, buffer] = [this.disk.value, this.buffer.value];
    return !!disk && !!buffer && disk.version !== buffer.base.value.version;
  });

  /** Serializes reads and writes, so that each sees the outcome of the previous one. */
  private queue: Promise<unknown> = Promise.resolve();
  private timer?: ReturnType<typeof setTimeout>;
  private hasDraft: boolean;
  private readonly cleanups: (() => void)[];

  constructor(
    private readonly editor: TabOwner,
    path: string,
    readonly viewPosition: ViewPosition = { anchor: 0, head: 0, top: 0 },
    /** Also the id of the tab's draft. */
    readonly key: string = crypto.getRandomValues(new Uint32Array(4)).join("-"),
    private recovered?: Draft,
  ) {
    this.path = signal(path);
    this.hasDraft = recovered !== undefined;
    this.asText.value = this.hasDraft;
    // A stale tab stays watched in the background, so that its warning clears when the file is restored.
    const watched = computed(
      () => editor.visible.value === this || !!this.buffer.value?.dirty.value || this.stale.value,
    );
    this.cleanups = [
      effect(() => (watched.value ? this.watch() : undefined)),
      effect(() => this.updateDraft()),
    ];
  }

  /** Reloads the file from disk. A failure is stored in readError. */
  refresh(): Promise<void> {
    return this.enqueue(async () => {
      try {
        await this.sync();
      } catch (cause) {
        this.readError.value = ApiError.from(cause);
      }
    });
  }

  /**
   * Selects a location as soon as there is text, so that the next keys go there. If the refresh finds newer
   * text, it selects the location again.
   */
  goTo(at: TextLocation): void {
    this.asText.value = true;
    let known: unknown;
    const go = () => {
      const buffer = this.buffer.peek();
      if (buffer?.base.peek() !== known) buffer?.goTo(at);
      known = buffer?.base.peek();
    };
    const stop = this.buffer.subscribe(go);
    void this.refresh().then(() => {
      stop();
      go();
    });
  }

  /**
   * Writes the text, and reports whether it is now on disk. It overwrites only a version that the user has
   * seen: the buffer's base, the version in the open merge, or `over` if that is given. If the disk has any
   * other version, it starts a merge instead.
   */
  save(over?: Expected): Promise<boolean> {
    const reviewed = this.buffer.peek()?.merge.peek();
    const gone = this.disk.peek()?.kind === "gone";
    return this.enqueue(async () => {
      this.saving.value = true;
      try {
        await this.restore();
        const saved = await this.write(reviewed, over, gone);
        this.saveError.value = undefined;
        return saved;
      } catch (cause) {
        this.saveError.value = ApiError.from(cause);
        return false;
      } finally {
        this.saving.value = false;
      }
    });
  }

  /** Starts a merge with the version last seen on disk, if that is editable text. */
  merge(): void {
    const disk = this.disk.peek();
    if (disk?.kind === "text" && disk.encoding === UTF8) this.buffer.peek()?.startMerge(disk);
    else this.buffer.peek()?.endMerge();
  }

  /** Discards the unsaved text, and shows what is on disk. */
  revert(): void {
    const [disk, buffer] = [this.disk.peek(), this.buffer.peek()];
    batch(() => {
      buffer?.replaceWith(disk?.kind === "text" ? disk : buffer.base.peek());
      this.saveError.value = undefined;
    });
    void this.refresh();
  }

  /** Stops watching the file. Its draft is kept unless discard is set. */
  dispose(discard: boolean): void {
    for (const stop of this.cleanups) stop();
    clearTimeout(this.timer);
    // A read in progress may still create a buffer.
    void this.queue.then(() => this.buffer.peek()?.dispose());
    if (discard && this.hasDraft) this.editor.drafts.update(this.key, () => undefined);
  }

  private enqueue<T>(task: () => Promise<T>): Promise<T> {
    const done = this.queue.then(task);
    this.queue = done;
    return done;
  }

  private watch(): () => void {
    const { watch, connection } = this.editor.services;
    const scheduleRefresh = () => {
      this.timer ??= setTimeout(
        () =>
          this.queue.then(() => {
            this.timer = undefined;
            return this.refresh();
          }),
        REFRESH_DELAY_MS,
      );
    };
    // Watch every ancestor, since any of them may be renamed. Also refresh on focus, since no watch covers a
    // symlink's target.
    const cleanups = ancestorsOf(this.path.value).map((folder) =>
      untracked(() => watch.add(folder, scheduleRefresh)),
    );
    addEventListener("focus", scheduleRefresh);
    if (connection.ready.value || !this.disk.peek()) void this.refresh();
    return () => {
      for (const stop of cleanups) stop();
      removeEventListener("focus", scheduleRefresh);
    };
  }

  private updateDraft(): void {
    const [path, buffer, dirty] = [this.path.value, this.buffer.value, this.dirty.value];
    const { drafts } = this.editor;
    const { recovered } = this;
    if (dirty && buffer)
      drafts.update(this.key, () => ({ path, ...buffer.draft() }), draftDelay(buffer.revision.value.length));
    else if (recovered && dirty) drafts.update(this.key, () => ({ ...recovered, path }));
    else if (this.hasDraft) drafts.update(this.key, () => undefined);
    this.hasDraft = dirty;
  }

  private async restore(): Promise<void> {
    const draft = this.recovered;
    if (!draft) return;
    const { Buffer } = await loadCodeMirror();
    this.recovered = undefined;
    this.buffer.value = new Buffer(this, draft.base, draft);
  }

  private async sync(): Promise<void> {
    await this.restore();
    const disk = await readDisk(this.editor.services.files, this.path.peek(), this.disk.peek());
    const code = disk.kind === "text" ? await loadCodeMirror() : undefined;
    const buffer = this.buffer.peek();
    batch(() => {
      this.disk.value = disk;
      this.readError.value = undefined;
      if (disk.kind === "text") {
        if (buffer) buffer.diskChanged(disk);
        else if (code) this.buffer.value = new code.Buffer(this, disk);
      } else if (disk.kind !== "gone" && buffer && !buffer.dirty.peek()) {
        buffer.dispose();
        this.buffer.value = undefined;
      }
    });
  }

  private async write(
    reviewed: Merge | undefined,
    over: Expected | undefined,
    gone: boolean,
  ): Promise<boolean> {
    const buffer = this.buffer.peek();
    if (!buffer || buffer.base.peek().encoding !== UTF8) return true;
    const merge = buffer.merge.peek();
    if (merge && merge !== reviewed) return false;
    const create = gone && this.disk.peek()?.kind === "gone";
    if (!buffer.dirty.peek() && !merge && !create) return true;
    if (buffer.needsReview && !merge && !over && !create) {
      await this.sync();
      this.merge();
      return !buffer.dirty.peek();
    }
    const expected = over ?? (create ? "absent" : { version: (merge?.theirs ?? buffer.base.peek()).version });
    const path = this.path.peek();
    const raw = buffer.beginSave();
    try {
      const info = await this.editor.services.files.write(path, new TextEncoder().encode(raw), expected);
      const source = { raw, encoding: UTF8, version: info.version ?? "" };
      batch(() => {
        this.disk.value = { kind: "text", info, ...source };
        buffer.saved(source);
      });
    } catch (cause) {
      if (!["changed", "exists", "not_found"].includes(ApiError.from(cause).code)) throw cause;
      await this.sync();
      if (!this.stale.peek() && !buffer.merge.peek()) {
        if (buffer.dirty.peek()) throw cause;
        return true;
      }
      this.merge();
      return false;
    }
    this.editor.notifySaved(path);
    return true;
  }
}
