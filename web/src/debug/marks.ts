// How CodeMirror draws breakpoints and the stopped line, and keeps them on their text through edits.

import "./marks.css";
import { type EditorState, type Extension, Prec, RangeSet, StateEffect, StateField } from "@codemirror/state";
import { Decoration, EditorView, GutterMarker, gutter } from "@codemirror/view";
import type { Breakpoint } from "../protocol.gen";
import { breakpointClasses, describe } from "./labels";

export interface Mark {
  key: string;
  /** A position in its line. */
  at: number;
  /** If undefined, the mark shows where the program is stopped. */
  breakpoint?: Breakpoint;
  /** Whether the mark is for a caller's frame, not the innermost frame. */
  caller?: boolean;
}

export const setMarks = StateEffect.define<readonly Mark[]>();

const field = StateField.define<readonly Mark[]>({
  create: () => [],
  update: (marks, { effects, changes }) =>
    effects.find((effect) => effect.is(setMarks))?.value ??
    (changes.empty ? marks : marks.map((mark) => ({ ...mark, at: changes.mapPos(mark.at, 1) }))),
});

export const marksOf = (state: EditorState) => state.field(field, false) ?? [];

class MarkIcon extends GutterMarker {
  constructor(
    readonly className: string,
    readonly title: string,
  ) {
    super();
  }

  override eq(other: MarkIcon): boolean {
    return other.className === this.className && other.title === this.title;
  }

  override toDOM(): Node {
    return Object.assign(document.createElement("span"), { className: this.className, title: this.title });
  }
}

const whereClass = ({ caller }: Mark) => (caller ? "caller" : "innermost");

function markIcons({ state }: EditorView): RangeSet<GutterMarker> {
  const ranges = marksOf(state).map((mark) => {
    const sign = mark.breakpoint
      ? new MarkIcon(breakpointClasses(mark.breakpoint), describe(mark.breakpoint))
      : new MarkIcon(`stop-arrow ${whereClass(mark)}`, "");
    return sign.range(state.doc.lineAt(mark.at).from);
  });
  return RangeSet.of(ranges, true);
}

const stoppedLine = EditorView.decorations.compute([field], (state) =>
  Decoration.set(
    marksOf(state)
      .filter(({ breakpoint }) => !breakpoint)
      .map((mark) =>
        Decoration.line({ class: `stop-line ${whereClass(mark)}` }).range(state.doc.lineAt(mark.at).from),
      ),
  ),
);

/**
 * Returns the gutter's extension. A click calls toggle. A Shift-click, a right click or a long press calls
 * edit.
 */
export function markExtension(toggle: (line: number) => void, edit: (line: number) => void): Extension {
  const handle = (view: EditorView, { from }: { from: number }, event: Event) => {
    const simple = event.type === "click" && !(event instanceof MouseEvent && event.shiftKey);
    (simple ? toggle : edit)(view.state.doc.lineAt(from).number);
    return true;
  };
  return [
    field,
    stoppedLine,
    Prec.high(
      gutter({
        class: "breakpoint-gutter",
        markers: markIcons,
        renderEmptyElements: true,
        domEventHandlers: { click: handle, contextmenu: handle },
      }),
    ),
  ];
}
