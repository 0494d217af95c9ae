import { attempt } from "./guard";
import type { Page } from "./page";

export const LOOPBACK = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0", "[::]"];

/**
 * To an app, localhost is the sandbox. To the browser it is the user's own machine. This gives the same
 * URL on that port's preview origin, or undefined for any other URL.
 */
export function sandboxUrl(given: unknown, page: Page): string | undefined {
  if (typeof given !== "string" && !(given instanceof URL)) return undefined;
  const url = attempt(() => new URL(given, document.baseURI));
  const own = `${page.port}-`;
  if (!url?.port || !LOOPBACK.includes(url.hostname) || !location.host.startsWith(own)) return undefined;
  if (!/^(http|ws)s?:$/.test(url.protocol)) return undefined;
  const scheme = url.protocol.startsWith("ws") ? location.protocol.replace("http", "ws") : location.protocol;
  return `${scheme}//${url.port}-${location.host.slice(own.length)}${url.pathname}${url.search}${url.hash}`;
}
