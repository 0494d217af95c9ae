import { autocompletion, closeBrackets, closeBracketsKeymap } from "@codemirror/autocomplete";
import { defaultKeymap, indentLess, indentMore } from "@codemirror/commands";
import { bracketMatching, foldGutter, foldKeymap, indentOnInput, indentUnit } from "@codemirror/language";
import { highlightSelectionMatches } from "@codemirror/search";
import { EditorState, type Extension } from "@codemirror/state";
import {
  type Command,
  dropCursor,
  EditorView,
  highlightActiveLine,
  highlightActiveLineGutter,
  keymap,
  rectangularSelection,
} from "@codemirror/view";
import { appearance } from "./appearance";
import { findExtension } from "./Find";

/** Indents the selection, or inserts one level of indentation if nothing is selected. */
const tab: Command = (view) => {
  const { state } = view;
  if (state.readOnly || state.selection.ranges.some((range) => !range.empty)) return indentMore(view);
  view.dispatch(state.replaceSelection(state.facet(indentUnit)), {
    scrollIntoView: true,
    userEvent: "input",
  });
  return true;
};

/** The extensions of every editable view. */
export const editing: Extension = [
  appearance,
  foldGutter(),
  highlightActiveLine(),
  highlightActiveLineGutter(),
  highlightSelectionMatches({ minSelectionLength: 2 }),
  bracketMatching(),
  dropCursor(),
  rectangularSelection(),
  EditorState.allowMultipleSelections.of(true),
  indentOnInput(),
  closeBrackets(),
  autocompletion({ icons: false }),
  findExtension,
  keymap.of([
    ...closeBracketsKeymap,
    ...defaultKeymap,
    ...foldKeymap,
    { key: "Tab", run: tab, shift: indentLess },
  ]),
  // By default, CodeMirror lets Tab move the focus only after an Escape that no command handled.
  EditorView.domEventObservers({
    keydown: (event, view) => event.key === "Escape" && view.setTabFocusMode(2000),
  }),
  EditorView.contentAttributes.of({ "aria-description": "Press Escape, then Tab, to leave the editor." }),
];
