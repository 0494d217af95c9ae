import {
  history,
  historyKeymap,
  isolateHistory,
  redo,
  redoDepth,
  undo,
  undoDepth,
} from "@codemirror/commands";
import { indentUnit } from "@codemirror/language";
import {
  Compartment,
  EditorState,
  type Extension,
  type Text,
  Transaction,
  type TransactionSpec,
} from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";
import {
  batch,
  computed,
  effect,
  type ReadonlySignal,
  type Signal,
  signal,
  untracked,
} from "@preact/signals";
import { printable } from "../../files/paths";
import { UTF8 } from "../decode";
import type { OnDisk, Source } from "../disk";
import type { Draft } from "../drafts";
import type { TextLocation, ViewPosition } from "../positions";
import { wordWrap } from "../settings";
import { labelled, wrapping } from "./appearance";
import { edits } from "./compare";
import { editing } from "./editing";
import { openFind } from "./Find";
import {
  type Content,
  contentOf,
  endingName,
  keepFormat,
  mapFormat,
  parse,
  same,
  serialize,
  setFormat,
} from "./format";
import { indentOf } from "./indent";
import { languageOf, loadLanguage, tooLargeToParse } from "./language";
import { differing, mergeThreeWay, type Span, unresolved } from "./merge";
import { keepOrigin, originOf, setOrigin } from "./origin";
import { onScreen } from "./visibility";

type Version = Source & Content;

/** What a buffer needs to know about its file. */
export interface BufferFile {
  readonly path: ReadonlySignal<string>;
  readonly disk: ReadonlySignal<OnDisk | undefined>;
  /** The selection and the scroll position. The buffer and its view keep them up to date. */
  readonly viewPosition: ViewPosition;
}

export interface Merge {
  theirs: Version;
  /**
   * The lines of the disk's version that conflict with the user's edits, or that the user undid. They are not
   * in the user's text.
   */
  conflicts: Span[];
  /** Whether this merge replaced an earlier merge, because the file changed again. */
  again: boolean;
  /** The user's text and its origin when the merge began. Undoing past this point ends the merge. */
  start: Content & { origin: number };
}

/** The base that belongs to one origin (see origin.ts). */
interface Ancestry {
  base: Version;
  /** Whether undo may have removed changes that came from the disk. */
  undone: boolean;
}

const versionOf = ({ raw, encoding, version }: Source): Version => ({
  raw,
  encoding,
  version,
  ...parse(raw),
});
const settings = new Compartment();
/**
 * The version of a synthetic base that a merge made. It matches no file, so a save from it is refused and
 * starts another merge.
 */
const NEVER_ON_DISK = "0";
const HISTORY = [history(), keymap.of(historyKeymap), keepOrigin];
const OWN_STEP = isolateHistory.of("full");
const NO_STEP = Transaction.addToHistory.of(false);

/** The text of a tab, with its undo history. It outlives the views that show it. */
export class Buffer {
  readonly state: Signal<EditorState>;
  /** The version on disk that the text started from. */
  readonly base: Signal<Version>;
  readonly merge = signal<Merge | undefined>(undefined);
  readonly focused = signal(false);
  readonly dirty = computed(() => !same(contentOf(this.state.value), this.base.value));
  readonly readOnly = computed(
    () => this.base.value.encoding !== UTF8 || (!!this.file.disk.value?.info?.readOnly && !this.dirty.value),
  );
  private readonly doc = computed(() => this.state.value.doc);
  private readonly missingDiskChanges = signal(false);
  /**
   * Whether undo has removed a change that came from the disk, so that a save would delete that change from
   * the file.
   */
  readonly undone = computed(() => this.missingDiskChanges.value && this.dirty.value);
  /**
   * How many of the merge's conflicts the user has not resolved, by taking the disk's lines or keeping both
   * sides.
   */
  readonly conflicts = computed(() => {
    const merge = this.merge.value;
    if (!merge || (!this.missingDiskChanges.value && this.base.value.doc.eq(merge.theirs.doc))) return 0;
    return unresolved(merge.conflicts, this.doc.value, merge.theirs.doc).length;
  });
  readonly canUndo = computed(() => !this.readOnly.value && undoDepth(this.state.value) > 0);
  readonly canRedo = computed(() => !this.readOnly.value && redoDepth(this.state.value) > 0);
  /** Changes whenever the draft would change. */
  readonly revision = computed(() => ({ length: this.doc.value.length + this.base.value.raw.length }));
  /** The view on the screen. In a merge the view has its own state, and forwards its edits to the buffer. */
  view?: EditorView;

  private readonly tooLarge = computed(() => tooLargeToParse(this.base.value.doc));
  private readonly language = computed(() => languageOf(this.file.path.value, this.base.value.doc));
  private readonly indent = computed(() => indentOf(this.file.path.value, this.base.value.doc));
  readonly syntax = signal<Extension>([]);
  /** The debugger's extensions, which apply only to the ordinary view and not to a merge. */
  readonly debugging = signal<Extension>([]);
  readonly setup = computed<Extension>(() => [
    this.syntax.value,
    indentUnit.of(this.indent.value),
    EditorState.readOnly.of(this.readOnly.value),
  ]);

  /** The content of the last save, which may have been written even if no response arrived. */
  private sent?: Content & { origin: number };
  /** The base of each origin since the text last matched the disk. Undo and redo move among them. */
  private readonly ancestries = new Map<number, Ancestry>();
  private lastOrigin = 0;
  /** The origin that the text got when it was last reloaded from disk with nothing unsaved. */
  private reloadOrigin?: number;
  /** The text after that reload was undone, if the whole change was visible on the screen. */
  private seenUndone?: Text;
  private readonly cleanups: (() => void)[];

  constructor(
    readonly file: BufferFile,
    source: Source,
    draft?: Draft,
  ) {
    this.base = signal(versionOf(source));
    const { doc, format } = draft ? parse(draft.raw) : this.base.peek();
    this.missingDiskChanges.value = draft?.undone === true;
    this.ancestries.set(0, { base: this.base.peek(), undone: this.missingDiskChanges.peek() });
    const inside = (at: number) => Math.min(at, doc.length);
    const selection = { anchor: inside(file.viewPosition.anchor), head: inside(file.viewPosition.head) };
    file.viewPosition.top = inside(file.viewPosition.top);
    const extensions = [editing, HISTORY, keepFormat(format), settings.of([])];
    this.state = signal(EditorState.create({ doc, selection, extensions }));
    this.cleanups = [
      effect(() => {
        const language = this.tooLarge.value ? undefined : this.language.value;
        let current = true;
        void loadLanguage(language).then((syntax) => {
          if (current) this.syntax.value = syntax;
        });
        return () => {
          current = false;
        };
      }),
      effect(() => {
        const all = [
          this.setup.value,
          this.debugging.value,
          wrapping(wordWrap.value),
          labelled(printable(file.path.value)),
        ];
        untracked(() => this.apply({ effects: settings.reconfigure(all) }));
      }),
    ];
  }

  apply(spec: TransactionSpec): void {
    this.dispatch(this.state.peek().update(spec));
  }

  /** Records a transaction from the view, before the view shows it. */
  changed(tr: Transaction): void {
    const { anchor, head } = tr.state.selection.main;
    Object.assign(this.file.viewPosition, { anchor, head });
    batch(() => {
      this.state.value = tr.state;
      if (tr.isUserEvent("undo") || tr.isUserEvent("redo")) this.followHistory(tr);
    });
  }

  /** Undoes or redoes one step. */
  step(way: "undo" | "redo"): boolean {
    return (way === "undo" ? undo : redo)({ state: this.state.peek(), dispatch: (tr) => this.dispatch(tr) });
  }

  /** Whether a save must first show the user the disk's changes that undo removed. */
  get needsReview(): boolean {
    return this.undone.peek() && this.seenUndone !== this.doc.peek();
  }

  goTo({ line, column = 0, length = 0 }: TextLocation): void {
    const { doc } = this.state.peek();
    const { from, to } = doc.line(Math.max(1, Math.min(line, doc.lines)));
    const anchor = Math.min(from + Math.max(column, 0), to);
    const selection = { anchor, head: Math.min(anchor + length, doc.length) };
    if (this.view)
      this.view.dispatch({ selection, effects: EditorView.scrollIntoView(anchor, { y: "center" }) });
    else {
      this.apply({ selection });
      this.file.viewPosition.top = doc.line(Math.max(1, doc.lineAt(anchor).number - 3)).from;
    }
  }

  find(field: "find" | "replace"): void {
    if (this.view) openFind(this.view, field);
  }

  /** Handles a new version on disk. The text is updated to match, unless that would lose unsaved edits. */
  diskChanged(source: Source): void {
    if (source.version === this.base.peek().version) return;
    if (!this.dirty.peek() && !this.merge.peek()) {
      this.replaceWith(source);
      this.reloadOrigin = this.origin;
      return;
    }
    if (source.encoding !== UTF8) return;
    if (this.sent && source.raw === serialize(this.sent)) this.saved(source);
    else if (source.raw === this.draft().raw) this.replaceWith(source);
  }

  /** Replaces the text with source, as one undoable step. */
  replaceWith(source: Source): void {
    const theirs = versionOf(source);
    const mine = contentOf(this.state.peek());
    const own = source.version === this.base.peek().version && !this.missingDiskChanges.peek();
    if (!own) this.lastOrigin++;
    const origin = setOrigin.of(own ? this.origin : this.lastOrigin);
    batch(() => {
      if (same(mine, theirs)) this.apply({ effects: origin, annotations: NO_STEP });
      else
        this.apply({
          changes: edits(mine.doc, theirs.doc),
          effects: [setFormat.of(theirs.format), origin],
          annotations: OWN_STEP,
        });
      this.rebase({ ...theirs, ...contentOf(this.state.peek()) }, this.origin);
    });
  }

  /**
   * Starts a merge for the user to review, applying the changes in source that do not conflict with the
   * user's.
   */
  startMerge(source: Source): void {
    const theirs = versionOf(source);
    const { merged, shared, conflicts } = mergeThreeWay(this.base.peek().doc, this.doc.peek(), theirs.doc);
    batch(() => {
      this.applyDiskLines(merged, shared);
      this.merge.value = {
        theirs,
        conflicts: this.missingDiskChanges.peek() ? differing(merged, theirs.doc) : conflicts,
        again: this.merge.peek() !== undefined,
        start: { ...contentOf(this.state.peek()), origin: this.origin },
      };
    });
  }

  /** Resolves every conflict by putting the disk's lines after the user's. */
  keepBoth(): void {
    const merge = this.merge.peek();
    if (!merge) return;
    const { both } = mergeThreeWay(this.base.peek().doc, this.doc.peek(), merge.theirs.doc);
    this.applyDiskLines(both, merge.theirs.doc);
  }

  endMerge(): void {
    this.merge.value = undefined;
    // The text matches its base again, so nothing from the disk is missing any more.
    if (this.missingDiskChanges.peek() && !this.dirty.peek()) this.replaceWith(this.base.peek());
  }

  /**
   * Returns the text for a save to write. A merge gets the BOM and line endings of the version that it
   * replaces.
   */
  beginSave(): string {
    const merge = this.merge.peek();
    if (merge) {
      const format = mapFormat(merge.theirs.format, edits(merge.theirs.doc, this.doc.peek()));
      const now = contentOf(this.state.peek());
      if (!same(now, { ...now, format })) this.apply({ effects: setFormat.of(format) });
      // An edit in a merge may have taken the disk's lines.
      if (!same(merge.start, { ...now, format })) this.applyDiskLines(now.doc, this.base.peek().doc);
    }
    this.sent = { ...contentOf(this.state.peek()), origin: this.origin };
    return serialize(this.sent);
  }

  /** Records that the text from beginSave is on disk. Anything typed since stays unsaved. */
  saved({ raw, encoding, version }: Source): void {
    const { doc, format, origin } = this.sent ?? { ...parse(raw), origin: this.origin };
    this.rebase({ raw, encoding, version, doc, format }, origin);
  }

  draft(): Omit<Draft, "path"> {
    const { raw, encoding, version } = this.base.peek();
    const text = serialize(contentOf(this.state.peek()));
    return { raw: text, base: { raw, encoding, version }, undone: this.missingDiskChanges.peek() };
  }

  /** What the status bar shows. */
  describe() {
    const state = this.state.value;
    const { head, from, to } = state.selection.main;
    const line = state.doc.lineAt(head);
    const { format } = contentOf(state);
    const [indent, language] = [this.indent.value, this.language.value?.name];
    return {
      line: line.number,
      column: head - line.from + 1,
      selected: to - from,
      ending: endingName(format),
      encoding: this.base.value.encoding + (format.bom ? " with BOM" : ""),
      indent: indent === "\t" ? "Tabs" : `${indent.length} spaces`,
      language: language ? language + (this.tooLarge.value ? " (too large to colour)" : "") : "Plain text",
    };
  }

  dispose(): void {
    for (const stop of this.cleanups) stop();
  }

  private get origin(): number {
    return originOf(this.state.peek());
  }

  private dispatch(tr: Transaction): void {
    const { viewPosition } = this.file;
    viewPosition.top = tr.changes.mapPos(Math.min(viewPosition.top, tr.changes.length));
    const { view } = this;
    if (view?.state === tr.startState) {
      view.dispatch(tr);
      return;
    }
    this.changed(tr);
    // A merge's view has its own state, so apply to it the changes that it did not make itself.
    if (tr.docChanged && view?.state.doc.eq(tr.startState.doc) && !view.state.doc.eq(tr.newDoc))
      view.dispatch({
        changes: tr.changes,
        selection: tr.newSelection,
        scrollIntoView: tr.scrollIntoView,
        annotations: Transaction.remote.of(true),
      });
  }

  /**
   * Applies lines from the disk to both the text and the base, as one undoable step. If the base did not get
   * them too and the merge were left unsaved, the next merge would treat them as the user's edits.
   */
  private applyDiskLines(text: Text, shared: Text): void {
    const [old, undone] = [this.base.peek(), this.missingDiskChanges.peek()];
    const content = { doc: shared, format: mapFormat(old.format, edits(old.doc, shared)) };
    const base = shared.eq(old.doc)
      ? old
      : { ...content, raw: serialize(content), encoding: UTF8, version: NEVER_ON_DISK };
    const changes = edits(this.doc.peek(), text);
    this.ancestries.set(this.origin, { base: old, undone });
    this.lastOrigin++;
    this.ancestries.set(this.lastOrigin, { base, undone });
    batch(() => {
      this.base.value = base;
      this.apply({
        changes,
        effects: setOrigin.of(this.lastOrigin),
        annotations: changes.empty ? NO_STEP : OWN_STEP,
      });
    });
  }

  /** Records that the text, as it was at the given origin, is now on disk. */
  private rebase(base: Version, origin: number): void {
    this.sent = undefined;
    this.ancestries.clear();
    this.ancestries.set(origin, { base, undone: false });
    batch(() => {
      this.base.value = base;
      this.missingDiskChanges.value = this.origin !== origin;
      this.merge.value = undefined;
    });
  }

  /**
   * Updates the base after an undo or a redo. Undoing an unsaved merge restores the earlier base. Undoing a
   * change that is on disk cannot, so the text is marked as missing that change.
   */
  private followHistory(tr: Transaction): void {
    const { origin, view } = this;
    const ancestry = this.ancestries.get(origin);
    if (ancestry) this.base.value = ancestry.base;
    const reload = !this.missingDiskChanges.peek() && originOf(tr.startState) === this.reloadOrigin;
    if (reload && view && onScreen(view, tr.changes)) this.seenUndone = tr.newDoc;
    this.missingDiskChanges.value =
      ancestry?.undone ?? (tr.isUserEvent("undo") || this.missingDiskChanges.peek());
    if (origin < (this.merge.peek()?.start.origin ?? 0)) this.merge.value = undefined;
  }
}
