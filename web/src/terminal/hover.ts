import type { Terminal as Xterm } from "@xterm/xterm";

/**
 * xterm.js looks for links only when the pointer reaches another row. It keeps
 * that answer when the row's text changes, and finds nothing when the pointer
 * comes back to the cell that it left. It has no call that makes it look again,
 * so the next move or press is preceded by a visit to another row.
 */
export function keepHoverCurrent(xterm: Xterm, host: HTMLElement): void {
  let stale = false;
  const outdate = () => {
    stale = true;
  };
  function lookAgain({ target, clientX, clientY }: MouseEvent): void {
    const screen = stale && target instanceof Element && target.closest(".xterm-screen");
    if (!screen) return;
    stale = false;
    const { top, bottom } = screen.getBoundingClientRect();
    const farEdge = clientY - top < bottom - clientY ? bottom : top;
    // These do not bubble, so no program gets a mouse report for them and no selection follows them.
    for (const y of [farEdge, clientY]) {
      screen.dispatchEvent(new MouseEvent("mousemove", { clientX, clientY: y }));
    }
  }
  xterm.onRender(outdate);
  host.addEventListener("mouseleave", outdate, { capture: true });
  host.addEventListener("mousemove", lookAgain, { capture: true });
  host.addEventListener("mousedown", lookAgain, { capture: true });
}
