import type { EditorView } from "@codemirror/view";
import { AREA } from "../area";
import type { Buffer } from "./buffer";

/**
 * Attaches a view to a buffer, and returns a function that detaches it. The focus carries over from one view
 * to the next.
 */
export function attach(buffer: Buffer, view: EditorView, container = view.dom): () => void {
  const area = document.getElementById(AREA);
  const trackFocus = (event: Event) => {
    buffer.focused.value = event.type === "focus";
  };
  view.contentDOM.addEventListener("focus", trackFocus);
  view.contentDOM.addEventListener("blur", trackFocus);
  buffer.view = view;
  if (document.activeElement === area) view.focus();
  return () => {
    if (buffer.view === view) buffer.view = undefined;
    buffer.focused.value = false;
    if (!container.contains(document.activeElement)) return;
    // Remove the view first, or the area would forward the focus straight back to it.
    container.remove();
    area?.focus();
  };
}
