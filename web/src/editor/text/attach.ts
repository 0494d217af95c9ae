import type { EditorView } from "@codemirror/view";
import { AREA } from "../area";
import type { Buffer } from "./buffer";

/** Makes view the one that shows a buffer, until the result is called. The focus passes from one to the next. */
export function attach(buffer: Buffer, view: EditorView, whole = view.dom): () => void {
  const area = document.getElementById(AREA);
  const follow = (event: Event) => {
    buffer.focused.value = event.type === "focus";
  };
  view.contentDOM.addEventListener("focus", follow);
  view.contentDOM.addEventListener("blur", follow);
  buffer.view = view;
  if (document.activeElement === area) view.focus();
  return () => {
    if (buffer.view === view) buffer.view = undefined;
    buffer.focused.value = false;
    if (!whole.contains(document.activeElement)) return;
    // Removed first, or the area would hand the focus straight back.
    whole.remove();
    area?.focus();
  };
}
