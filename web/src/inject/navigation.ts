import type { Description, FrameCommand, LocationReport } from "../preview/messages";
import { attempt, intercept } from "./guard";
import { outline } from "./outline";
import type { Page } from "./page";

/**
 * How long to wait for a page to load before describing it anyway, and then how long to wait for it to
 * render.
 */
const LOAD_MS = 5000;
const DRAW_MS = 200;

// Captured before the app's mocks can replace it.
const later = setTimeout.bind(window);

async function describe(id: number, withOutline: boolean): Promise<Description> {
  if (document.readyState !== "complete") {
    await new Promise((loaded) => {
      addEventListener("load", loaded, { once: true });
      later(loaded, LOAD_MS);
    });
  }
  await new Promise((drawn) => later(drawn, DRAW_MS));
  const [load] = performance.getEntriesByType("navigation") as PerformanceNavigationTiming[];
  const text = (withOutline && attempt(outline)) || "";
  return {
    carrel: "description",
    id,
    title: document.title,
    status: load?.responseStatus ?? 0,
    outline: text,
  };
}

/** The part of the Navigation API in use. Unlike `history`, it moves only this frame. */
interface FrameHistory extends EventTarget {
  canGoBack: boolean;
  canGoForward: boolean;
  back(): unknown;
  forward(): unknown;
}

/** Reports the frame's location to the IDE's preview pane, and executes the pane's commands. */
export function reportNavigation(page: Page): void {
  if (parent === window || parent !== top) return;
  // A page that reloads must not take the keyboard from the editor.
  intercept(HTMLElement.prototype, "focus", (call, args) => (document.hasFocus() ? call(args) : undefined));
  const frame = (window as { navigation?: FrameHistory }).navigation;

  function report(): void {
    const message: LocationReport = {
      carrel: "location",
      path: location.pathname + location.search + location.hash,
      canGoBack: frame?.canGoBack ?? false,
      canGoForward: frame?.canGoForward ?? false,
    };
    parent.postMessage(message, page.ide);
  }

  addEventListener("message", (event: MessageEvent<Partial<FrameCommand> | null>) => {
    if (event.source !== parent || event.origin !== page.ide) return;
    // The app's own listeners do not expect these messages.
    event.stopImmediatePropagation();
    const order = event.data?.carrel;
    if (order === "report") report();
    else if (order === "reload") location.reload();
    else if (order === "back" || order === "forward") frame?.[order]();
    else if (order === "describe" || order === "outline")
      void describe(event.data?.id ?? 0, order === "outline").then((description) =>
        parent.postMessage(description, page.ide),
      );
  });
  if (frame) frame.addEventListener("currententrychange", report);
  else for (const name of ["popstate", "hashchange"]) addEventListener(name, report);
  report();
}
