import { listen } from "./guard";
import { sandboxUrl } from "./localhost";
import type { Page } from "./page";

/**
 * Redirects links and forms for localhost to the sandbox. Links to other sites, which the pane cannot show,
 * open in a new tab.
 */
export function redirectLinks(page: Page): void {
  const previews = location.host.slice(location.host.indexOf("-"));
  function follow(event: Event): void {
    const link = event.composedPath().find((node) => node instanceof HTMLAnchorElement);
    if (!link || !/^https?:$/.test(link.protocol)) return;
    const moved = sandboxUrl(link.href, page);
    if (moved) link.href = moved;
    else if (parent !== window && !link.target && !link.host.endsWith(previews)) link.target = "_blank";
  }
  listen("click", follow);
  listen("auxclick", follow);
  listen("submit", ({ target }) => {
    if (!(target instanceof HTMLFormElement)) return;
    const moved = sandboxUrl(target.getAttribute("action"), page);
    if (moved) target.setAttribute("action", moved);
  });
}
