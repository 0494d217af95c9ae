import type { Order, Report } from "../preview/messages";
import { intercept } from "./guard";
import type { Page } from "./page";

/** The part of the Navigation API in use. Unlike `history`, it moves only this frame. */
interface FrameHistory extends EventTarget {
  canGoBack: boolean;
  canGoForward: boolean;
  back(): unknown;
  forward(): unknown;
}

/** Tells the IDE's pane where its frame is, and obeys the pane's buttons. */
export function reportNavigation(page: Page): void {
  if (parent === window || parent !== top) return;
  // A page that reloads must not take the keyboard from the editor.
  intercept(HTMLElement.prototype, "focus", (call, args) => (document.hasFocus() ? call(args) : undefined));
  const frame = (window as { navigation?: FrameHistory }).navigation;

  function report(): void {
    const message: Report = {
      carrel: "location",
      path: location.pathname + location.search + location.hash,
      canGoBack: frame?.canGoBack ?? false,
      canGoForward: frame?.canGoForward ?? false,
    };
    parent.postMessage(message, page.ide);
  }

  addEventListener("message", (event: MessageEvent<Partial<Order> | null>) => {
    if (event.source !== parent || event.origin !== page.ide) return;
    // The app's own listeners would not expect these.
    event.stopImmediatePropagation();
    const order = event.data?.carrel;
    if (order === "report") report();
    else if (order === "reload") location.reload();
    else if (order === "back" || order === "forward") frame?.[order]();
  });
  if (frame) frame.addEventListener("currententrychange", report);
  else for (const name of ["popstate", "hashchange"]) addEventListener(name, report);
  report();
}
