import type { Terminal as Xterm } from "@xterm/xterm";

/** Adds touch scrolling, which xterm.js lacks. A full-screen program gets wheel events instead. */
export function enableTouchScroll(xterm: Xterm, host: HTMLElement): void {
  let lastY = 0;
  host.addEventListener("pointerdown", (event) => {
    lastY = event.clientY;
  });
  host.addEventListener("pointermove", (event) => {
    const screen = xterm.element?.querySelector(".xterm-screen");
    if (event.pointerType !== "touch" || !event.isPrimary || !screen) return;
    const rowHeight = screen.clientHeight / xterm.rows;
    const lines = Math.trunc((lastY - event.clientY) / rowHeight);
    if (!lines) return;
    lastY -= lines * rowHeight;
    if (xterm.buffer.active.type === "normal" && xterm.modes.mouseTrackingMode === "none") {
      xterm.scrollLines(lines);
      return;
    }
    const { clientX, clientY } = event;
    const turn = {
      clientX,
      clientY,
      deltaY: lines,
      deltaMode: WheelEvent.DOM_DELTA_LINE,
      bubbles: true,
      cancelable: true,
    };
    screen.dispatchEvent(new WheelEvent("wheel", turn));
  });
}
