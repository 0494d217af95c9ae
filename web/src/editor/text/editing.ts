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
import { finding } from "./Find";
import { look } from "./look";

/** Indents a selection, and at a bare cursor types one level. */
const tab: Command = (view) => {
  const { state } = view;
  if (state.readOnly || state.selection.ranges.some((range) => !range.empty)) return indentMore(view);
  view.dispatch(state.replaceSelection(state.facet(indentUnit)), {
    scrollIntoView: true,
    userEvent: "input",
  });
  return true;
};

/** What every view that is typed in has. */
export const editing: Extension = [
  look,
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
  finding,
  keymap.of([
    ...closeBracketsKeymap,
    ...defaultKeymap,
    ...foldKeymap,
    { key: "Tab", run: tab, shift: indentLess },
  ]),
  // CodeMirror lets Tab out only after an Escape that no command used.
  EditorView.domEventObservers({
    keydown: (event, view) => event.key === "Escape" && view.setTabFocusMode(2000),
  }),
  EditorView.contentAttributes.of({ "aria-description": "Press Escape, then Tab, to leave the editor." }),
];
