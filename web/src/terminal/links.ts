import type { IBuffer, IBufferCellPosition, ILink, Terminal as Xterm } from "@xterm/xterm";
import { LOOPBACK } from "../inject/localhost";
import { keepHoverCurrent, screenOf } from "./hover";

/** How far a URL may reach before and after the row under the pointer. */
const MAX_CELLS = 8192;
const URL_PATTERN = /https?:\/\/[^\s"'<>`\\^{}|\u2500-\u259f]+/gi;
const URL_PIECE = /^[\w\-.~:/?#[\]@!$&()*+,;=%]+$/;

/**
 * Reports whether row y continues the row above. Full-screen programs, such as Claude Code, wrap lines
 * themselves, so a row of only URL characters under a full row counts too.
 */
function continues(buffer: IBuffer, y: number, cols: number): boolean {
  const [above, row] = [buffer.getLine(y - 1), buffer.getLine(y)];
  if (y <= 0 || y >= buffer.length || !above || !row) return false;
  if (row.isWrapped) return true;
  const text = row.translateToString(true);
  return (
    Boolean(
      above
        .getCell(cols - 1)
        ?.getChars()
        .trim(),
    ) &&
    URL_PIECE.test(text) &&
    !/^https?:\/\//i.test(text)
  );
}

/** The whole line that row y is part of, and the 1-based cell of each of its UTF-16 units. */
function lineAt({ buffer: { active }, cols }: Xterm, y: number) {
  const reach = Math.ceil(MAX_CELLS / cols);
  let [top, bottom] = [y, y];
  while (y - top < reach && continues(active, top, cols)) top--;
  while (bottom - y < reach && continues(active, bottom + 1, cols)) bottom++;

  let text = "";
  const cells: IBufferCellPosition[] = [];
  const cell = active.getNullCell();
  for (let row = top; row <= bottom; row++) {
    const line = active.getLine(row);
    for (let x = 0; x < cols && line?.getCell(x, cell); x++) {
      // The last column stays empty when a wide character wraps early.
      const filler = cell.getWidth() === 0 || (x === cols - 1 && row < bottom);
      text += cell.getChars() || (filler ? "" : " ");
      while (cells.length < text.length) cells.push({ x: x + 1, y: row + 1 });
    }
  }
  return { text, cells };
}

/** Trims the surrounding sentence from a URL: an unmatched closing bracket, and trailing punctuation. */
function trim(url: string): string {
  let depth = 0;
  let end = 0;
  for (; end < url.length; end++) {
    const char = url.charAt(end);
    if ("([".includes(char)) depth++;
    if (")]".includes(char) && --depth < 0) break;
  }
  while (end > 0 && ".,:;!?*".includes(url.charAt(end - 1))) end--;
  return url.slice(0, end);
}

function webAddress(text: string): string | undefined {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  return url?.protocol === "http:" || url?.protocol === "https:" ? url.href : undefined;
}

/**
 * Returns a function that reports whether a mouseup ends a plain click. xterm.js also activates a link on the
 * second half of a double click, and on a drag from outside onto the link that was last pressed.
 */
function clickTest(xterm: Xterm, host: HTMLElement): (release: MouseEvent) => boolean {
  let pressed = false;
  const note = (event: MouseEvent) => {
    pressed = event.type === "mousedown" && screenOf(event) !== null;
  };
  host.addEventListener("mousedown", note, { capture: true });
  host.addEventListener("mouseleave", note);
  return ({ button, detail }) => pressed && button === 0 && detail <= 1 && !xterm.hasSelection();
}

/** Shows a page of a server in the sandbox. */
export type OpenLocal = (port: number, path: string) => void;

/** Makes web addresses and OSC 8 links clickable. Hovering shows a link's real target. */
export function enableLinks(xterm: Xterm, host: HTMLElement, openLocal: OpenLocal): void {
  const isClick = clickTest(xterm, host);
  const handler = {
    activate(event: MouseEvent, text: string) {
      const address = webAddress(text);
      if (!address || !isClick(event)) return;
      const { hostname, port, pathname, search, hash } = new URL(address);
      if (port && LOOPBACK.includes(hostname)) openLocal(Number(port), pathname + search + hash);
      else open(address, "_blank", "noopener,noreferrer");
    },
    hover(_: MouseEvent, text: string) {
      host.title = webAddress(text) ?? "";
    },
    leave: () => host.removeAttribute("title"),
  };
  keepHoverCurrent(xterm, host);
  xterm.options.linkHandler = handler;
  xterm.registerLinkProvider({
    provideLinks(y, done) {
      const { text, cells } = lineAt(xterm, y - 1);
      const links: ILink[] = [];
      for (const match of text.matchAll(URL_PATTERN)) {
        const url = trim(match[0]);
        const [start, end] = [cells[match.index], cells[match.index + url.length - 1]];
        if (start && end && start.y <= y && y <= end.y && webAddress(url)) {
          links.push({ text: url, range: { start, end }, ...handler });
        }
      }
      done(links);
    },
  });
}
