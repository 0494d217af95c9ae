import { batch, computed, effect, type ReadonlySignal, signal, untracked } from "@preact/signals";
import type { LucideIcon } from "lucide-preact";
import type { VNode } from "preact";
import { within } from "../files/paths";
import type { FileServices } from "../files/services";
import { isShown, reveal } from "../page/layout";
import { AREA } from "./area";
import { type Draft, Drafts } from "./drafts";
import type { TextLocation } from "./positions";
import { loadTabs, storeTabs } from "./positions";
import { FileTab, type TabOwner } from "./tab";

const STORE_DELAY_MS = 1000;
const KEEPALIVE_INTERVAL_MS = 10_000;

export interface OpenOptions {
  /** The text to select. */
  at?: TextLocation;
  /** Whether the editor takes the focus. It does by default. */
  focus?: boolean;
  /** Whether the editor is brought into view, which may hide another pane. It is by default. */
  show?: boolean;
}

/** A tab whose content another feature renders, such as a diff. It is not restored after a reload. */
export interface CustomTab {
  /** Showing a tab with the same key replaces this tab. */
  key: string;
  title: string;
  icon: LucideIcon;
  content: VNode;
}

export type Tab = FileTab | CustomTab;

export class Editor implements TabOwner {
  readonly tabs = signal<readonly Tab[]>([]);
  /** The tabs' keys, most recently used first. */
  private readonly order = signal<readonly string[]>([]);
  readonly active = computed(() => this.tabs.value.find(({ key }) => key === this.order.value[0]));
  readonly activeFile = computed(() =>
    this.active.value instanceof FileTab ? this.active.value : undefined,
  );
  /** The path of the file in the active tab. */
  readonly activePath = computed(() => this.activeFile.value?.path.value);
  readonly files = computed(() => this.tabs.value.filter((tab) => tab instanceof FileTab));
  /**
   * The tab on the screen. A restored tab is not shown until the terminals have loaded, because they have
   * priority.
   */
  readonly visible = computed(() =>
    isShown("editor") && this.terminalsLoaded.value ? this.active.value : undefined,
  );
  readonly drafts = new Drafts(() => this.project.peek() ?? "");
  /** When a key was last pressed in the editor, as a performance.now() time. */
  typedAt = -Infinity;

  private readonly project = computed(() => this.services.connection.session.value?.project.id);
  private readonly listeners = new Set<(path: string) => void>();
  private readonly lifetime = new AbortController();
  private nextKeepaliveAt = 0;
  private timer?: ReturnType<typeof setTimeout>;

  constructor(
    readonly services: FileServices,
    private readonly terminalsLoaded: ReadonlySignal<boolean>,
  ) {
    for (const { path, active, ...viewPosition } of loadTabs(services.connection.id)) {
      if (!this.find(path)) this.add(new FileTab(this, path, viewPosition), active);
    }
    const { signal } = this.lifetime;
    const stop = effect(() => {
      if (this.project.value)
        void untracked(() => this.drafts.recover((id, draft) => this.openDraft(id, draft)));
    });
    signal.addEventListener("abort", stop);
    addEventListener("beforeunload", (event) => this.beforeLeave(event), { signal });
    document.addEventListener("visibilitychange", () => this.beforeLeave(), { signal });
  }

  /** The paths of the open files, most recently used first. */
  recent(): string[] {
    const files = this.order.peek().flatMap((key) => this.files.peek().filter((tab) => tab.key === key));
    return [...new Set(files.map((tab) => tab.path.peek()))];
  }

  open(given: string, { at, focus = true, show = true }: OpenOptions = {}): void {
    const path = given.replace(/^\/workspace\//, "");
    const tab = this.find(path) ?? this.add(new FileTab(this, path));
    this.select(tab, focus, show);
    if (at) tab.goTo(at);
  }

  show(tab: CustomTab): void {
    const old = this.tabs.peek().find(({ key }) => key === tab.key);
    if (old) this.tabs.value = this.tabs.peek().map((other) => (other === old ? tab : other));
    else this.add(tab);
    this.select(tab, false);
  }

  select(tab: Tab, focus = true, show = true): void {
    this.order.value = [tab.key, ...this.order.peek().filter((key) => key !== tab.key)];
    if (show) reveal("editor");
    this.scheduleStore();
    if (focus) this.focus();
  }

  /** Closes a tab, and drops any unsaved text in it. */
  close(tab: Tab): void {
    batch(() => {
      this.tabs.value = this.tabs.peek().filter(({ key }) => key !== tab.key);
      this.order.value = this.order.peek().filter((key) => key !== tab.key);
    });
    if (tab instanceof FileTab) tab.dispose(true);
    this.scheduleStore();
  }

  /** Focuses the active tab's content once it is rendered. The area forwards the focus to the text. */
  focus(): void {
    requestAnimationFrame(() => document.getElementById(AREA)?.focus());
  }

  /** Updates the tabs after this page has moved a file or folder, keeping unsaved text. */
  moved(from: string, to: string): void {
    this.removed(to);
    for (const { path } of this.files.peek())
      if (within(from, path.peek())) path.value = to + path.peek().slice(from.length);
    this.scheduleStore();
  }

  /** Closes the tabs of a file or folder that this page has deleted, unless they have unsaved text. */
  removed(path: string): void {
    for (const tab of this.files.peek())
      if (within(path, tab.path.peek()) && !tab.dirty.peek()) this.close(tab);
  }

  /** Keeps the session from idling while the user types. */
  noteTyping(): void {
    this.typedAt = performance.now();
    if (performance.now() < this.nextKeepaliveAt) return;
    this.nextKeepaliveAt = performance.now() + KEEPALIVE_INTERVAL_MS;
    this.services.connection.send({ type: "session:keepalive" });
  }

  /** Calls the listener after each save. It returns a function that unsubscribes. */
  onSave(saved: (path: string) => void): () => void {
    this.listeners.add(saved);
    return () => this.listeners.delete(saved);
  }

  /** Notifies the onSave listeners. */
  notifySaved(path: string): void {
    for (const listener of [...this.listeners]) listener(path);
  }

  /** Schedules saving the list of open tabs, and the cursor and scroll position of each. */
  scheduleStore(): void {
    if (!this.lifetime.signal.aborted) this.timer ??= setTimeout(() => this.store(), STORE_DELAY_MS);
  }

  dispose(): void {
    this.store();
    this.lifetime.abort();
    void this.drafts.close();
    for (const tab of this.files.peek()) tab.dispose(false);
  }

  private find(path: string): FileTab | undefined {
    return this.files.peek().find((tab) => tab.path.peek() === path);
  }

  private add<T extends Tab>(tab: T, active = false): T {
    batch(() => {
      this.tabs.value = [...this.tabs.peek(), tab];
      this.order.value = active ? [tab.key, ...this.order.peek()] : [...this.order.peek(), tab.key];
    });
    return tab;
  }

  /**
   * Opens a recovered draft, replacing its file's tab. If that tab has unsaved text too, the draft gets a
   * second tab.
   */
  private openDraft(id: string, draft: Draft): void {
    if (this.tabs.peek().some(({ key }) => key === id)) return;
    const old = this.find(draft.path);
    const tab = new FileTab(this, draft.path, old && { ...old.viewPosition }, id, draft);
    if (!old || old.dirty.peek()) return void this.add(tab);
    batch(() => {
      this.tabs.value = this.tabs.peek().map((other) => (other === old ? tab : other));
      this.order.value = this.order.peek().map((key) => (key === old.key ? id : key));
    });
    old.dispose(true);
  }

  private store(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    const active = this.active.peek();
    storeTabs(
      this.services.connection.id,
      this.files
        .peek()
        .map((tab) => ({ ...tab.viewPosition, path: tab.path.peek(), active: tab === active })),
    );
  }

  /**
   * Stores the tabs and drafts before the page is hidden or closed. The browser asks for confirmation only if
   * some unsaved text is not yet stored.
   */
  private beforeLeave(event?: BeforeUnloadEvent): void {
    if (!this.drafts.settled && this.files.peek().some((tab) => tab.dirty.peek())) event?.preventDefault();
    if (this.timer || this.files.peek().length > 0) this.store();
    void this.drafts.flush();
  }
}
