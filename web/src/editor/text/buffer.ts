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
import { shown } from "../../files/paths";
import { UTF8 } from "../decode";
import type { OnDisk, Source } from "../disk";
import type { Draft } from "../drafts";
import type { Place, TextLocation } from "../places";
import { wordWrap } from "../settings";
import { combine, differing, type Span, unsettled } from "./combine";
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
import { languageOf, support, tooHeavy } from "./language";
import { labelled, wrapping } from "./look";
import { keepOrigin, originOf, setOrigin } from "./origin";
import { onScreen } from "./sight";

type Version = Source & Content;

/** What a buffer needs to know about its file. */
export interface BufferFile {
  readonly path: ReadonlySignal<string>;
  readonly disk: ReadonlySignal<OnDisk | undefined>;
  /** The buffer and its view keep this up to date. */
  readonly place: Place;
}

export interface Merge {
  theirs: Version;
  /** The lines of theirs that the user changed too, or undid. They are not in the user's text. */
  clashes: Span[];
  /** Whether this replaced a merge with an earlier version. */
  again: boolean;
  /** The user's text as the merge began, and its origin. To undo any further ends the merge. */
  start: Content & { origin: number };
}

/** What a text of some origin started from. */
interface Ancestry {
  base: Version;
  /** Whether the text may lack changes of the base that the user did not make. */
  undone: boolean;
}

const versionOf = ({ raw, encoding, version }: Source): Version => ({
  raw,
  encoding,
  version,
  ...parse(raw),
});
const settings = new Compartment();
/** The version of a base that a merge made. A save from it is always refused, and merges again. */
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
  private readonly lacking = signal(false);
  /** Whether undo has taken out of the text a change that came from the disk, and that a save would remove. */
  readonly undone = computed(() => this.lacking.value && this.dirty.value);
  /** How many of a merge's clashes the user has neither given to the disk nor kept both sides of. */
  readonly clashes = computed(() => {
    const merge = this.merge.value;
    if (!merge || (!this.lacking.value && this.base.value.doc.eq(merge.theirs.doc))) return 0;
    return unsettled(merge.clashes, this.doc.value, merge.theirs.doc).length;
  });
  readonly canUndo = computed(() => !this.readOnly.value && undoDepth(this.state.value) > 0);
  readonly canRedo = computed(() => !this.readOnly.value && redoDepth(this.state.value) > 0);
  /** Is new whenever the draft would be. */
  readonly revision = computed(() => ({ length: this.doc.value.length + this.base.value.raw.length }));
  /** The view on the screen. In a merge it has a state of its own, and passes its edits on. */
  view?: EditorView;

  private readonly heavy = computed(() => tooHeavy(this.base.value.doc));
  private readonly language = computed(() => languageOf(this.file.path.value, this.base.value.doc));
  private readonly indent = computed(() => indentOf(this.file.path.value, this.base.value.doc));
  readonly syntax = signal<Extension>([]);
  /** What the debugger adds to the text's own view. */
  readonly debugging = signal<Extension>([]);
  readonly setup = computed<Extension>(() => [
    this.syntax.value,
    indentUnit.of(this.indent.value),
    EditorState.readOnly.of(this.readOnly.value),
  ]);

  /** The last content given to a save, which may have arrived even if no answer did. */
  private sent?: Content & { origin: number };
  /** By origin, since the text was last that of the disk. Undo and redo move among them. */
  private readonly ancestries = new Map<number, Ancestry>();
  private lastOrigin = 0;
  /** The origin that the text got when it last followed the disk with nothing unsaved. */
  private reloadOrigin?: number;
  /** The text that undoing that reload gave, if all of the change was on the screen. */
  private seenUndone?: Text;
  private readonly stops: (() => void)[];

  constructor(
    readonly file: BufferFile,
    source: Source,
    draft?: Draft,
  ) {
    this.base = signal(versionOf(source));
    const { doc, format } = draft ? parse(draft.raw) : this.base.peek();
    this.lacking.value = draft?.undone === true;
    this.ancestries.set(0, { base: this.base.peek(), undone: this.lacking.peek() });
    const inside = (at: number) => Math.min(at, doc.length);
    const selection = { anchor: inside(file.place.anchor), head: inside(file.place.head) };
    file.place.top = inside(file.place.top);
    const extensions = [editing, HISTORY, keepFormat(format), settings.of([])];
    this.state = signal(EditorState.create({ doc, selection, extensions }));
    this.stops = [
      effect(() => {
        const language = this.heavy.value ? undefined : this.language.value;
        let current = true;
        void support(language).then((syntax) => {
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
          labelled(shown(file.path.value)),
        ];
        untracked(() => this.apply({ effects: settings.reconfigure(all) }));
      }),
    ];
  }

  apply(spec: TransactionSpec): void {
    this.dispatch(this.state.peek().update(spec));
  }

  /** Records a transaction of the text's view, before the view shows it. */
  changed(tr: Transaction): void {
    const { anchor, head } = tr.state.selection.main;
    Object.assign(this.file.place, { anchor, head });
    batch(() => {
      this.state.value = tr.state;
      if (tr.isUserEvent("undo") || tr.isUserEvent("redo")) this.followHistory(tr);
    });
  }

  /** Undoes or redoes one step. */
  step(way: "undo" | "redo"): boolean {
    return (way === "undo" ? undo : redo)({ state: this.state.peek(), dispatch: (tr) => this.dispatch(tr) });
  }

  /** Whether a save must first show what undo has taken back. */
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
      this.file.place.top = doc.line(Math.max(1, doc.lineAt(anchor).number - 3)).from;
    }
  }

  find(field: "find" | "replace"): void {
    if (this.view) openFind(this.view, field);
  }

  /** Hears what is on disk. The text follows it, unless that would lose something. */
  notice(source: Source): void {
    if (source.version === this.base.peek().version) return;
    if (!this.dirty.peek() && !this.merge.peek()) {
      this.take(source);
      this.reloadOrigin = this.origin;
    } else if (source.encoding !== UTF8) return;
    else if (this.sent && source.raw === serialize(this.sent)) this.saved(source);
    else if (source.raw === this.draft().raw) this.take(source);
  }

  /** Makes the text that of source, as one step that can be undone. */
  take(source: Source): void {
    const theirs = versionOf(source);
    const mine = contentOf(this.state.peek());
    const own = source.version === this.base.peek().version && !this.lacking.peek();
    const origin = setOrigin.of(own ? this.origin : ++this.lastOrigin);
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

  /** Brings in the changes of source that do not clash with the user's, for review. */
  startMerge(source: Source): void {
    const theirs = versionOf(source);
    const { merged, shared, clashes } = combine(this.base.peek().doc, this.doc.peek(), theirs.doc);
    batch(() => {
      this.advance(merged, shared);
      this.merge.value = {
        theirs,
        clashes: this.lacking.peek() ? differing(merged, theirs.doc) : clashes,
        again: this.merge.peek() !== undefined,
        start: { ...contentOf(this.state.peek()), origin: this.origin },
      };
    });
  }

  /** Settles every clash of the merge by putting the disk's lines after the user's. */
  keepBoth(): void {
    const merge = this.merge.peek();
    if (!merge) return;
    const { both } = combine(this.base.peek().doc, this.doc.peek(), merge.theirs.doc);
    this.advance(both, merge.theirs.doc);
  }

  endMerge(): void {
    this.merge.value = undefined;
    // The user has taken back all that was undone.
    if (this.lacking.peek() && !this.dirty.peek()) this.take(this.base.peek());
  }

  /** Returns what a save is to write. A merge gets the BOM and line endings of the version that it replaces. */
  send(): string {
    const merge = this.merge.peek();
    if (merge) {
      const format = mapFormat(merge.theirs.format, edits(merge.theirs.doc, this.doc.peek()));
      const now = contentOf(this.state.peek());
      if (!same(now, { ...now, format })) this.apply({ effects: setFormat.of(format) });
      // An edit in a merge may have taken the disk's lines.
      if (!same(merge.start, { ...now, format })) this.advance(now.doc, this.base.peek().doc);
    }
    this.sent = { ...contentOf(this.state.peek()), origin: this.origin };
    return serialize(this.sent);
  }

  /** Hears that what send returned is on disk. Anything typed since stays unsaved. */
  saved({ raw, encoding, version }: Source): void {
    const { doc, format, origin } = this.sent ?? { ...parse(raw), origin: this.origin };
    this.rebase({ raw, encoding, version, doc, format }, origin);
  }

  draft(): Omit<Draft, "path"> {
    const { raw, encoding, version } = this.base.peek();
    const text = serialize(contentOf(this.state.peek()));
    return { raw: text, base: { raw, encoding, version }, undone: this.lacking.peek() };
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
      language: language ? language + (this.heavy.value ? " (too large to colour)" : "") : "Plain text",
    };
  }

  dispose(): void {
    for (const stop of this.stops) stop();
  }

  private get origin(): number {
    return originOf(this.state.peek());
  }

  private dispatch(tr: Transaction): void {
    const { place } = this.file;
    place.top = tr.changes.mapPos(Math.min(place.top, tr.changes.length));
    const { view } = this;
    if (view?.state === tr.startState) {
      view.dispatch(tr);
      return;
    }
    this.changed(tr);
    // A merge's view has a state of its own, and follows what it did not do itself.
    if (tr.docChanged && view?.state.doc.eq(tr.startState.doc) && !view.state.doc.eq(tr.newDoc))
      view.dispatch({
        changes: tr.changes,
        selection: tr.newSelection,
        scrollIntoView: tr.scrollIntoView,
        annotations: Transaction.remote.of(true),
      });
  }

  /**
   * Gives the text lines from the disk, and the base too: or, if the merge is left unsaved, the next would take
   * those lines for the user's. Undo takes both back.
   */
  private advance(text: Text, shared: Text): void {
    const [old, undone] = [this.base.peek(), this.lacking.peek()];
    const content = { doc: shared, format: mapFormat(old.format, edits(old.doc, shared)) };
    const base = shared.eq(old.doc)
      ? old
      : { ...content, raw: serialize(content), encoding: UTF8, version: NEVER_ON_DISK };
    const changes = edits(this.doc.peek(), text);
    this.ancestries.set(this.origin, { base: old, undone }).set(++this.lastOrigin, { base, undone });
    batch(() => {
      this.base.value = base;
      this.apply({
        changes,
        effects: setOrigin.of(this.lastOrigin),
        annotations: changes.empty ? NO_STEP : OWN_STEP,
      });
    });
  }

  /** Records that the text, as it was at some origin, is on disk. */
  private rebase(base: Version, origin: number): void {
    this.sent = undefined;
    this.ancestries.clear();
    this.ancestries.set(origin, { base, undone: false });
    batch(() => {
      this.base.value = base;
      this.lacking.value = this.origin !== origin;
      this.merge.value = undefined;
    });
  }

  /** Undoing an unsaved merge takes the base back with it. Undoing what is on disk cannot. */
  private followHistory(tr: Transaction): void {
    const { origin, view } = this;
    const ancestry = this.ancestries.get(origin);
    if (ancestry) this.base.value = ancestry.base;
    const reload = !this.lacking.peek() && originOf(tr.startState) === this.reloadOrigin;
    if (reload && view && onScreen(view, tr.changes)) this.seenUndone = tr.newDoc;
    this.lacking.value = ancestry?.undone ?? (tr.isUserEvent("undo") || this.lacking.peek());
    if (origin < (this.merge.peek()?.start.origin ?? 0)) this.merge.value = undefined;
  }
}
