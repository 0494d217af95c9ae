import type { ChangeDesc } from "@codemirror/state";
import type { EditorView } from "@codemirror/view";

/** Reports whether every changed range is scrolled into view and not folded. */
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
