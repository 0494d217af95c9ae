import { computed, signal } from "@preact/signals";
import { FitAddon } from "@xterm/addon-fit";
import type { Terminal as Xterm } from "@xterm/xterm";
import { MaxCols, MaxRows } from "../protocol.gen";
import type { Size, Stream } from "./stream";

const DEBOUNCE_MS = 80;
/** How long to wait for the reply to a resize request before the same request may be sent again. */
const REPLY_TIMEOUT_MS = 1000;

const same = (a?: Size, b?: Size) => a?.cols === b?.cols && a?.rows === b?.rows;

/** Returns a function that says how many cells fit in the xterm's parent, if it is on the page. */
export function measurer(xterm: Xterm): () => Size | undefined {
  const fit = new FitAddon();
  xterm.loadAddon(fit);
  return () => {
    const size = xterm.element?.offsetParent ? fit.proposeDimensions() : undefined;
    if (!size?.cols || !size.rows) return undefined;
    return { cols: Math.min(size.cols, MaxCols), rows: Math.min(size.rows, MaxRows) };
  };
}

/**
 * Decides when this page claims the terminal's size, by resizing it to fit: on focus, on typing and when the
 * pane is resized. It never reacts to another viewer's resize, so two viewers cannot fight.
 */
export class Sizer {
  /** Whether the terminal has a size that another viewer gave it. */
  readonly sizedElsewhere = computed(() => {
    const [fits, actual] = [this.fittingSize.value, this.stream.size.value];
    return !this.claiming.value && fits !== undefined && actual !== undefined && !same(fits, actual);
  });
  readonly fittingSize = signal<Size | undefined>(undefined);

  private readonly claiming = signal(false);
  private readonly measure: () => Size | undefined;
  private readonly observer = new ResizeObserver(() => this.refit());
  private readonly unsubscribe: () => void;
  private timer?: ReturnType<typeof setTimeout>;
  private requested?: { size: Size; at: number };
  /** Whether a claim is waiting for the channel or the renderer. */
  private claimPending = false;
  private rendered = false;

  constructor(
    xterm: Xterm,
    host: HTMLElement,
    private readonly stream: Stream,
  ) {
    this.measure = measurer(xterm);
    this.observer.observe(host);
    this.unsubscribe = stream.size.subscribe((size) => {
      if (same(size, this.requested?.size)) this.requested = undefined;
      this.claiming.value = false;
      if (this.claimPending) this.claim();
    });
  }

  /** Measures again once the pane's size or the font has stopped changing. */
  refit(): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      const before = this.fittingSize.peek();
      const fits = this.measure();
      if (!fits || same(fits, before)) return;
      // A page that only loads in the background must not resize the terminal.
      if (before || document.hasFocus()) this.claim(fits);
      this.fittingSize.value = fits;
    }, DEBOUNCE_MS);
  }

  /** Cells have their final size only once the renderer is chosen. A claim before that would resize twice. */
  rendererChanged(): void {
    if (!this.rendered) this.fittingSize.value = this.measure();
    this.rendered = true;
    if (this.claimPending) this.claim();
    this.refit();
  }

  /** Measures again and claims that size, since it may have changed while the terminal was hidden. */
  measureAndClaim(): void {
    this.fittingSize.value = this.measure() ?? this.fittingSize.peek();
    this.claim();
  }

  claim(size = this.fittingSize.peek()): void {
    this.claimPending = !this.stream.attached || !this.rendered;
    if (this.claimPending || !size) return;
    const requested =
      this.requested && Date.now() - this.requested.at < REPLY_TIMEOUT_MS ? this.requested.size : undefined;
    if (same(size, requested ?? this.stream.size.peek())) return;
    this.requested = { size, at: Date.now() };
    this.claiming.value = true;
    this.stream.resize(size);
  }

  dispose(): void {
    clearTimeout(this.timer);
    this.observer.disconnect();
    this.unsubscribe();
  }
}
