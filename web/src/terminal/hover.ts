import type { Terminal as Xterm } from "@xterm/xterm";

/** How often the link under a resting pointer is looked up while output flows. */
const REFRESH_MS = 200;

/**
 * Keeps the hovered link up to date. xterm.js looks for links only when the pointer reaches another row. It
 * keeps that result when the row's text changes, and finds nothing when the pointer returns to the cell that
 * it left. It has no API to repeat the lookup, so this simulates a move to another row and back.
 */
export function keepHoverCurrent(xterm: Xterm, host: HTMLElement): void {
  let stale = false;
  let pointer: { screen: Element; event: MouseEvent } | undefined;
  let due = false;

  function refreshHover(): void {
    if (!stale || !pointer) return;
    stale = false;
    const { screen, event } = pointer;
    const { clientX, clientY, altKey } = event;
    const { top, bottom } = screen.getBoundingClientRect();
    const farEdge = clientY - top < bottom - clientY ? bottom : top;
    // These events do not bubble, so they cause no mouse report and extend no selection.
    for (const y of [farEdge, clientY]) {
      screen.dispatchEvent(new MouseEvent("mousemove", { clientX, clientY: y, altKey }));
    }
  }

  function trackPointer(event: MouseEvent): void {
    if (!event.isTrusted) return;
    const screen = event.type !== "mouseleave" && screenOf(event);
    pointer = screen ? { screen, event } : undefined;
    if (!pointer) stale = true;
    refreshHover();
  }

  for (const type of ["mousemove", "mousedown", "mouseleave"] as const) {
    host.addEventListener(type, trackPointer, { capture: true });
  }
  xterm.onRender(() => {
    stale = true;
    if (!pointer || due) return;
    due = true;
    setTimeout(() => {
      due = false;
      refreshHover();
    }, REFRESH_MS);
  });
}

/** The grid of cells, if the event is on it and not on the margin or the scroll bar. */
export function screenOf({ target }: MouseEvent): Element | null {
  return target instanceof Element ? target.closest(".xterm-screen") : null;
}
