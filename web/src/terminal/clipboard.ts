import type { Terminal as Xterm } from "@xterm/xterm";
import { copy, writeClipboard } from "../ui/clipboard";
import { toast } from "../ui/toast";

/** The most that a program may put on the clipboard, in bytes. */
const MAX_COPY = 1 << 20;

async function copyFromProgram(base64: string): Promise<void> {
  let bytes: string;
  try {
    bytes = atob(base64);
  } catch {
    // The payload is not base64. That includes "?", the request to read the clipboard.
    return;
  }
  if (bytes.length > MAX_COPY) {
    toast({ text: "A program tried to copy more than 1 MiB. The clipboard is unchanged.", problem: true });
    return;
  }
  const text = new TextDecoder().decode(Uint8Array.from(bytes, (char) => char.charCodeAt(0)));
  if (!text) return;
  if (document.hasFocus() && (await writeClipboard(text)))
    toast({ text: "A program copied text to the clipboard." });
  else
    toast({
      text: "A program has text for the clipboard.",
      action: { label: "Copy", run: () => copy(text) },
    });
}

/** Lets live output write the clipboard with OSC 52. Nothing here can read it. */
export function enableProgramCopy(xterm: Xterm, live: () => boolean): void {
  xterm.parser.registerOscHandler(52, (data) => {
    if (live()) void copyFromProgram(data.slice(data.indexOf(";") + 1));
    return true;
  });
}

/**
 * Pastes text. In bracketed paste mode it neutralizes ESC, so that the text cannot end the paste early and
 * have the rest run as typed input.
 */
export function paste(xterm: Xterm, text: string): void {
  if (text) xterm.paste(xterm.modes.bracketedPasteMode ? text.replaceAll("\x1b", "\u241b") : text);
}

/** Routes the browser's paste events through paste(). */
export function guardPaste(xterm: Xterm, host: HTMLElement): void {
  function intercept(event: ClipboardEvent) {
    event.preventDefault();
    event.stopPropagation();
    paste(xterm, event.clipboardData?.getData("text/plain") ?? "");
  }
  host.addEventListener("paste", intercept, { capture: true });
}
