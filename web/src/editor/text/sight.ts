import type { ChangeDesc } from "@codemirror/state";
import type { EditorView } from "@codemirror/view";

/** Whether all that some changes touch in a view's text is scrolled into sight, and not folded away. */
export function onScreen(view: EditorView, changes: ChangeDesc): boolean {
  const { top, bottom } = view.scrollDOM.getBoundingClientRect();
  let all = true;
  changes.iterChangedRanges((from, to) => {
    all &&=
      view.visibleRanges.some((range) => range.from <= from && to <= range.to) &&
      view.documentTop + view.lineBlockAt(from).top >= top &&
      view.documentTop + view.lineBlockAt(to).bottom <= bottom;
  });
  return all;
}
