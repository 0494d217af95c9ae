import { isolateHistory } from "@codemirror/commands";
import { indentUnit } from "@codemirror/language";
import { Compartment, EditorState, type Extension, type TransactionSpec } from "@codemirror/state";
import { EditorView } from "@codemirror/view";
import { batch, computed, effect, type Signal, signal, untracked } from "@preact/signals";
import { shown } from "../../files/paths";
import { UTF8 } from "../decode";
import type { Source } from "../disk";
import type { OpenOptions } from "../editor";
import { wordWrap } from "../settings";
import type { FileTab } from "../tab";
import { combine, edits, type Span, unsettled } from "./compare";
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

type Version = Source & Content;

export interface Merge {
  theirs: Version;
  /** The lines of theirs that the user changed too. They are not in the user's text. */
  clashes: Span[];
  /** Whether this replaced a merge with an earlier version. */
  again: boolean;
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
const OWN_STEP = isolateHistory.of("full");

/** The text of a tab, with its undo history. It outlives the views that show it. */
export class Buffer {
  readonly state: Signal<EditorState>;
  /** The version on disk that the text started from. */
  readonly base: Signal<Version>;
  readonly merge = signal<Merge | undefined>(undefined);
  readonly focused = signal(false);
  readonly dirty = computed(() => !same(contentOf(this.state.value), this.base.value));
  readonly readOnly = computed(
    () => this.base.value.encoding !== UTF8 || (!!this.tab.disk.value?.info?.readOnly && !this.dirty.value),
  );
  private readonly doc = computed(() => this.state.value.doc);
  /** How many of a merge's clashes the user has not given to the disk. */
  readonly clashes = computed(() => {
    const merge = this.merge.value;
    return merge ? unsettled(merge.clashes, this.doc.value, merge.theirs.doc).length : 0;
  });
  /** Is new whenever the draft would be. */
  readonly revision = computed(() => ({ length: this.doc.value.length + this.base.value.raw.length }));
  /** The view on the screen. In a merge it has a state of its own, and passes its edits on. */
  view?: EditorView;

  private readonly heavy = computed(() => tooHeavy(this.base.value.doc));
  private readonly language = computed(() => languageOf(this.tab.path.value, this.base.value.doc));
  private readonly indent = computed(() => indentOf(this.tab.path.value, this.base.value.doc));
  readonly syntax = signal<Extension>([]);
  /** What the debugger adds to the text's own view. */
  readonly debugging = signal<Extension>([]);
  readonly setup = computed<Extension>(() => [
    this.syntax.value,
    indentUnit.of(this.indent.value),
    EditorState.readOnly.of(this.readOnly.value),
  ]);

  /** The last content given to a save, which may have arrived even if no answer did. */
  private sent?: Content;
  private readonly stops: (() => void)[];

  constructor(
    readonly tab: FileTab,
    source: Source,
    draft?: string,
  ) {
    this.base = signal(versionOf(source));
    const { doc, format } = draft === undefined ? this.base.peek() : parse(draft);
    const inside = (at: number) => Math.min(at, doc.length);
    const selection = { anchor: inside(tab.place.anchor), head: inside(tab.place.head) };
    tab.place.top = inside(tab.place.top);
    this.state = signal(
      EditorState.create({ doc, selection, extensions: [editing, keepFormat(format), settings.of([])] }),
    );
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
          labelled(shown(tab.path.value)),
        ];
        untracked(() => this.apply({ effects: settings.reconfigure(all) }));
      }),
    ];
  }

  apply(spec: TransactionSpec): void {
    const tr = this.state.peek().update(spec);
    const { place } = this.tab;
    place.top = tr.changes.mapPos(Math.min(place.top, tr.changes.length));
    if (this.view?.state === tr.startState) this.view.dispatch(tr);
    else this.changed(tr.state);
  }

  /** Records the state that the text's view has come to. */
  changed(state: EditorState): void {
    const { anchor, head } = state.selection.main;
    Object.assign(this.tab.place, { anchor, head });
    this.state.value = state;
  }

  goTo({ line, column = 0, length = 0 }: NonNullable<OpenOptions["at"]>): void {
    const { doc } = this.state.peek();
    const { from, to } = doc.line(Math.max(1, Math.min(line, doc.lines)));
    const anchor = Math.min(from + Math.max(column, 0), to);
    const selection = { anchor, head: Math.min(anchor + length, doc.length) };
    if (this.view)
      this.view.dispatch({ selection, effects: EditorView.scrollIntoView(anchor, { y: "center" }) });
    else {
      this.apply({ selection });
      this.tab.place.top = doc.line(Math.max(1, doc.lineAt(anchor).number - 3)).from;
    }
  }

  find(field: "find" | "replace"): void {
    if (this.view) openFind(this.view, field);
  }

  /** Hears what is on disk. The text follows it, unless that would lose something. */
  notice(source: Source): void {
    if (source.version === this.base.peek().version) return;
    if (!this.dirty.peek() && !this.merge.peek()) this.take(source);
    else if (source.encoding !== UTF8) return;
    else if (source.raw === this.draft().raw) this.take(source);
    else if (this.sent && source.raw === serialize(this.sent)) this.saved(source);
  }

  /** Makes the text that of source, as one step that can be undone. */
  take(source: Source): void {
    const theirs = versionOf(source);
    const mine = contentOf(this.state.peek());
    batch(() => {
      const changes = edits(mine.doc, theirs.doc);
      if (!same(mine, theirs))
        this.apply({ changes, effects: setFormat.of(theirs.format), annotations: OWN_STEP });
      this.rebase({ ...theirs, ...contentOf(this.state.peek()) });
    });
  }

  /** Brings in the changes of source that do not clash with the user's, for review. */
  startMerge(source: Source): void {
    const [theirs, base] = [versionOf(source), this.base.peek()];
    const { changes, shared, clashes } = combine(base.doc, this.doc.peek(), theirs.doc);
    batch(() => {
      if (!shared.empty) {
        // Or, if this merge is left unsaved, the next would take their lines for the user's.
        const content = { doc: shared.apply(base.doc), format: mapFormat(base.format, shared) };
        this.base.value = { ...content, raw: serialize(content), encoding: UTF8, version: NEVER_ON_DISK };
      }
      this.apply({ changes, annotations: OWN_STEP });
      this.merge.value = { theirs, clashes, again: this.merge.peek() !== undefined };
    });
  }

  endMerge(): void {
    this.merge.value = undefined;
  }

  /** Returns what a save is to write. A merge gets the BOM and line endings of the version that it replaces. */
  send(): string {
    const theirs = this.merge.peek()?.theirs;
    if (theirs) {
      const format = mapFormat(theirs.format, edits(theirs.doc, this.doc.peek()));
      const now = contentOf(this.state.peek());
      if (!same(now, { ...now, format })) this.apply({ effects: setFormat.of(format) });
    }
    this.sent = contentOf(this.state.peek());
    return serialize(this.sent);
  }

  /** Hears that what send returned is on disk. Anything typed since stays unsaved. */
  saved({ raw, encoding, version }: Source): void {
    this.rebase({ raw, encoding, version, ...(this.sent ?? parse(raw)) });
  }

  draft(): { raw: string; base: Source } {
    const { raw, encoding, version } = this.base.peek();
    return { raw: serialize(contentOf(this.state.peek())), base: { raw, encoding, version } };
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

  private rebase(base: Version): void {
    this.sent = undefined;
    batch(() => {
      this.base.value = base;
      this.endMerge();
    });
  }
}
