// Each draft belongs to the window that holds the Web Lock named by its id. A closed or crashed window
// releases its locks, and the next window to open the project takes the drafts over. So no window overwrites
// another's draft.

import { signal } from "@preact/signals";
import { attempt } from "../inject/guard";
import { toast } from "../ui/toast";
import type { Source } from "./disk";

const DATABASE = "carrel.drafts";
const STORE = "drafts";
const FORMAT = 1;
/** After a reload, the previous page may take a moment to release its locks. */
const HANDOVER_MS = 2000;
const NEWER = "A newer Carrel has stored unsaved text in this browser, and it was left untouched.";

/** Unsaved text, and the version of the file that it is based on. */
export interface Draft {
  path: string;
  raw: string;
  base: Source;
  /** Whether undo has removed a change that came from the disk. */
  undone?: boolean;
}

function result<T>(request: IDBRequest<T>): Promise<T> {
  return new Promise((done, fail) => {
    request.onsuccess = () => done(request.result);
    request.onerror = () => fail(request.error);
  });
}

function valid(record: Partial<Draft>): record is Draft {
  const { path, raw, base } = record;
  return [path, raw, base?.raw, base?.version, base?.encoding].every((part) => typeof part === "string");
}

/** The ids of the drafts that this browser tab has held, including before a reload. */
const heldByThisTab = {
  has: (id: string) => attempt(() => sessionStorage.getItem(`${DATABASE}.${id}`) !== null),
  add: (id: string) => attempt(() => sessionStorage.setItem(`${DATABASE}.${id}`, "")),
};

function reason(cause: unknown): string {
  const name = cause instanceof Error ? cause.name : "";
  if (name === "VersionError") return NEWER;
  return name === "QuotaExceededError"
    ? "The browser's storage is full."
    : "The browser refuses to store it.";
}

/** Stores one project's unsaved text in IndexedDB. */
export class Drafts {
  /** Why drafts cannot be stored, if they cannot. */
  readonly failure = signal<string | undefined>(undefined);

  private database?: Promise<IDBDatabase>;
  private readonly pending = new Map<string, () => Draft | undefined>();
  private readonly held = new Map<string, () => void>();
  private writing = 0;
  private timer?: ReturnType<typeof setTimeout>;
  private closed = false;

  constructor(private readonly project: () => string) {}

  /** Whether every update has been stored. */
  get settled(): boolean {
    return this.pending.size === 0 && this.writing === 0;
  }

  /** Takes over each draft that no window holds. */
  async recover(found: (id: string, draft: Draft) => void): Promise<void> {
    const project = this.project();
    const store = async () => (await this.open()).transaction(STORE).objectStore(STORE);
    const adopt = async (id: string) => {
      // Wait only for this tab's own drafts. Waiting for another window's draft would steal it while that
      // window reloads.
      const how = heldByThisTab.has(id)
        ? { signal: AbortSignal.timeout(HANDOVER_MS) }
        : { ifAvailable: true };
      if (!(await this.acquireLock(id, how))) return;
      const record = await result((await store()).get([project, id]));
      if (!record || this.closed) return;
      if (record.format === FORMAT && valid(record)) return found(id, record);
      this.held.get(id)?.();
      const damaged = "Some unsaved text in this browser cannot be read, and it was left untouched.";
      toast({ text: record.format > FORMAT ? NEWER : damaged, problem: true });
    };
    try {
      const keys = await result((await store()).getAllKeys(IDBKeyRange.bound([project], [project, []])));
      await Promise.all(keys.map((key) => adopt(String(Array.isArray(key) && key[1]))));
    } catch (cause) {
      this.failure.value = reason(cause);
    }
  }

  /**
   * Calls make within delay milliseconds, and stores the result. If make returns undefined, the draft is
   * deleted.
   */
  update(id: string, make: () => Draft | undefined, delay = 0): void {
    this.pending.set(id, make);
    if (delay === 0) void this.flush();
    else this.timer ??= setTimeout(() => this.flush(), delay);
  }

  async flush(): Promise<void> {
    clearTimeout(this.timer);
    this.timer = undefined;
    const batch = [...this.pending];
    if (batch.length === 0) return;
    this.pending.clear();
    this.writing++;
    try {
      const transaction = (await this.open()).transaction(STORE, "readwrite");
      const store = transaction.objectStore(STORE);
      for (const [id, make] of batch) {
        if (!this.held.has(id)) void this.acquireLock(id, {});
        const draft = make();
        if (draft) store.put({ ...draft, format: FORMAT }, [this.project(), id]);
        else store.delete([this.project(), id]);
      }
      await new Promise((done, fail) => {
        transaction.oncomplete = done;
        transaction.onabort = () => fail(transaction.error);
        transaction.commit();
      });
      this.failure.value = undefined;
    } catch (cause) {
      for (const [id, make] of batch) if (!this.pending.has(id)) this.pending.set(id, make);
      this.failure.value = reason(cause);
      this.disconnect();
    } finally {
      this.writing--;
    }
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.flush();
    for (const release of this.held.values()) release();
    this.disconnect();
  }

  private open(): Promise<IDBDatabase> {
    if (!this.database) {
      const request = indexedDB.open(DATABASE, 1);
      request.onupgradeneeded = () => request.result.createObjectStore(STORE);
      this.database = result(request).then((database) => {
        database.onversionchange = database.onclose = () => this.disconnect();
        return database;
      });
    }
    return this.database;
  }

  private disconnect(): void {
    this.database?.then(
      (database) => database.close(),
      () => {},
    );
    this.database = undefined;
  }

  /** Tries to acquire a draft's lock, and reports whether it did. The lock is held until close. */
  private acquireLock(id: string, options: LockOptions): Promise<boolean> {
    const released = new Promise<void>((release) => this.held.set(id, release));
    return new Promise<boolean>((report) => {
      const keep = (lock: Lock | null) => {
        if (lock) heldByThisTab.add(id);
        report(lock !== null);
        return lock && !this.closed ? released : undefined;
      };
      navigator.locks.request(`${DATABASE}.${id}`, options, keep).catch(() => report(false));
    }).catch(() => false);
  }
}
