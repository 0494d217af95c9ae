import { effect, signal, untracked } from "@preact/signals";
import { SearchAddon } from "@xterm/addon-search";
import type { IDisposable } from "@xterm/xterm";
import type { Connection } from "../connection/connection";
import { FilesApi } from "../files/api";
import { scheme } from "../ui/theme";
import { toast } from "../ui/toast";
import { enableProgramCopy, guardPaste, paste } from "./clipboard";
import { createXterm, fontSize, palette, screenReader } from "./emulator";
import { accelerate } from "./gpu";
import { acceptImages } from "./images";
import { MAX_PENDING } from "./input";
import { enableLinks, type OpenLocal } from "./links";
import { commandFor } from "./shortcuts";
import { Sizer } from "./sizer";
import { Stream } from "./stream";
import { enableTouchScroll } from "./touch";

export const MAX_MATCHES = 1000;
const FOCUS_REPORTS = ["\x1b[I", "\x1b[O"];
const encoder = new TextEncoder();

function withControl(key: string): string {
  if (key === " ") return "\0";
  return /^[@-_a-z]$/.test(key) ? String.fromCharCode(key.charCodeAt(0) & 0x1f) : key;
}

/** This page's view of one terminal. It keeps up with the output while it is hidden. */
export class View {
  readonly xterm = createXterm();
  readonly search = new SearchAddon({ highlightLimit: MAX_MATCHES });
  readonly stream: Stream;
  readonly sizer: Sizer;
  /** The on-screen Ctrl key, which applies to the next character. */
  readonly control = signal(false);

  /** The element exposes the xterm as a property, for browser tests and the developer console. */
  private readonly host = Object.assign(document.createElement("div"), {
    className: "xterm-host",
    xterm: this.xterm,
  });
  private readonly effects: (() => void)[];
  private gpu?: IDisposable;

  constructor(connection: Connection, id: string, exited: (status: number) => void, openLocal: OpenLocal) {
    const { xterm, host } = this;
    this.stream = new Stream(connection, id, xterm, exited);
    this.sizer = new Sizer(xterm, host, this.stream);
    xterm.loadAddon(this.search);
    enableLinks(xterm, host, openLocal);
    enableProgramCopy(xterm, () => !this.stream.replaying);
    enableTouchScroll(xterm, host);
    // This must come before guardPaste, which consumes every remaining paste.
    acceptImages(host, new FilesApi(connection.id), (paths) => paste(xterm, paths));
    guardPaste(xterm, host);
    xterm.attachCustomKeyEventHandler((event) => this.key(event));
    xterm.onData((data) => this.type(data));
    xterm.onBinary((data) => this.send(Uint8Array.from(data, (char) => char.charCodeAt(0))));
    host.addEventListener("focusin", () => {
      // After a shortcut took the focus away, xterm.js still thinks a key is down, and drops dictated text.
      xterm.textarea?.dispatchEvent(new KeyboardEvent("keyup", { key: "Shift", keyCode: 16 }));
      this.sizer.measureAndClaim();
    });
    for (const use of ["keydown", "input", "pointerdown"]) {
      host.addEventListener(use, () => this.sizer.claim(), { capture: true });
    }
    this.effects = [
      scheme.subscribe(() => {
        xterm.options.theme = palette();
        this.stream.recolor();
      }),
      effect(() => {
        xterm.options.fontSize = fontSize.value;
        xterm.options.screenReaderMode = screenReader.value;
        untracked(() => this.sizer.refit());
      }),
    ];
  }

  /** Shows the view, and returns a function that hides it. */
  show(parent: HTMLElement): () => void {
    if (this.host.parentElement !== parent) parent.append(this.host);
    this.host.hidden = false;
    if (!this.xterm.element) this.xterm.open(this.host);
    this.gpu ??= accelerate(this.xterm, () => this.sizer.rendererChanged());
    this.stream.attach();
    return () => {
      this.host.hidden = true;
    };
  }

  dispose(): void {
    for (const stop of this.effects) stop();
    this.stream.dispose();
    this.sizer.dispose();
    this.gpu?.dispose();
    this.xterm.dispose();
    this.host.remove();
  }

  /** Returns whether xterm.js should handle the key. */
  private key(event: KeyboardEvent): boolean {
    if (commandFor(event)) return false;
    const { key, shiftKey, ctrlKey, altKey, metaKey, isComposing } = event;
    if (key !== "Enter" || !shiftKey || ctrlKey || altKey || metaKey || isComposing) return true;
    // Send Meta+Enter, which Claude Code and similar programs treat as a newline.
    if (event.type === "keydown") this.xterm.input("\x1b\r");
    event.preventDefault();
    return false;
  }

  private type(data: string): void {
    // Queries are ignored, so a focus report is the only input that replayed output can trigger.
    if (FOCUS_REPORTS.includes(data)) {
      if (this.stream.attached && !this.stream.replaying) this.send(encoder.encode(data));
      return;
    }
    this.send(encoder.encode(this.control.peek() ? withControl(data) : data));
    this.control.value = false;
  }

  private send(bytes: Uint8Array): void {
    if (this.stream.write(bytes)) return;
    const text = `That was not sent: at most ${MAX_PENDING >> 20} MiB of input can wait. Put it in a file instead.`;
    toast({ text, problem: true });
  }
}
