import { standardKeymap } from "@codemirror/commands";
import { MergeView } from "@codemirror/merge";
import { EditorState, type Extension, type Text, Transaction } from "@codemirror/state";
import { Decoration, EditorView, keymap } from "@codemirror/view";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { appearance, FOLDED, labelled } from "./appearance";
import { attach } from "./attach";
import type { Buffer, Merge } from "./buffer";
import { diffConfig } from "./compare";
import { DiffNavigation } from "./DiffNavigation";
import { editing } from "./editing";

const CONFLICT_LINE = Decoration.line({
  class: "merge-conflict",
  attributes: { title: "You changed this too" },
});

const startOf = (doc: Text, line: number) => doc.line(Math.min(line + 1, doc.lines)).from;

function marks({ theirs: { doc }, conflicts }: Merge): Extension {
  const starts = new Set<number>();
  for (const { from, to } of conflicts) {
    for (let line = from; line < Math.max(to, from + 1); line++) starts.add(startOf(doc, line));
  }
  const ranges = [...starts].map((start) => CONFLICT_LINE.range(start));
  return EditorView.decorations.of(Decoration.set(ranges, true));
}

function takeButton(): HTMLElement {
  const title = "Take the disk's lines";
  const button = Object.assign(document.createElement("button"), {
    title,
    ariaLabel: title,
    textContent: "→",
  });
  // The merge view listens only for mousedown. A click whose detail is 0 came from the keyboard.
  button.onclick = ({ detail }) => {
    if (detail === 0) button.dispatchEvent(new MouseEvent("mousedown", { bubbles: true }));
  };
  return button;
}

/** Forwards edits, undo and redo to the buffer, so that the text has one history in and out of a merge. */
function forwardEdits(buffer: Buffer): Extension {
  const [undo, redo] = [() => buffer.step("undo"), () => buffer.step("redo")];
  return [
    EditorView.updateListener.of(({ transactions }) => {
      for (const tr of transactions) {
        if (tr.annotation(Transaction.remote) || !(tr.docChanged || tr.selection)) continue;
        buffer.apply({
          changes: tr.changes,
          selection: tr.newSelection,
          userEvent: tr.annotation(Transaction.userEvent),
        });
      }
    }),
    keymap.of([
      { key: "Mod-z", run: undo, shift: redo, preventDefault: true },
      { win: "Mod-y", linux: "Mod-y", run: redo, preventDefault: true },
    ]),
    EditorView.domEventHandlers({
      beforeinput: ({ inputType }) =>
        inputType === "historyUndo" ? undo() : inputType === "historyRedo" && redo(),
    }),
  ];
}

/** The version on disk beside the user's text, which is what a save writes. */
export function MergePanes({ buffer, merge }: { buffer: Buffer; merge: Merge }) {
  const host = useRef<HTMLDivElement>(null);
  const [mine, setMine] = useState<EditorView>();
  const syntax = buffer.syntax.value;
  useLayoutEffect(() => {
    const { doc, selection } = buffer.state.peek();
    const view = new MergeView({
      parent: host.current ?? undefined,
      a: {
        doc: merge.theirs.doc,
        extensions: [
          appearance,
          syntax,
          marks(merge),
          labelled("On disk"),
          keymap.of(standardKeymap),
          EditorView.lineWrapping,
          EditorState.readOnly.of(true),
        ],
      },
      b: {
        doc,
        selection,
        extensions: [
          editing,
          buffer.setup.peek(),
          labelled("Yours"),
          EditorView.lineWrapping,
          forwardEdits(buffer),
        ],
      },
      revertControls: "a-to-b",
      renderRevertControl: takeButton,
      collapseUnchanged: FOLDED,
      diffConfig,
    });
    const detach = attach(buffer, view.b, view.dom);
    const [first] = merge.conflicts;
    if (first)
      view.a.dispatch({
        effects: EditorView.scrollIntoView(startOf(merge.theirs.doc, first.from), { y: "center" }),
      });
    setMine(view.b);
    return () => {
      detach();
      view.destroy();
    };
  }, [buffer, merge, syntax]);
  return (
    <>
      <div class="editor-tools merge-heads">
        <span>On disk</span>
        <span>
          <span class="grow clip">Yours, to be saved</span>
          <DiffNavigation view={mine} />
        </span>
      </div>
      <div ref={host} class="code" />
    </>
  );
}
