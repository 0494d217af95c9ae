import { effect, signal, untracked } from "@preact/signals";
import type { Buffer } from "../editor/text/buffer";
import { toastError } from "../ui/toast";
import type { Debugging } from "./debugging";
import type { BreakpointGutter } from "./gutter";

/** Gives each open buffer a BreakpointGutter. That needs CodeMirror, so its code loads with the first of them. */
export class BreakpointGutters {
  private readonly code = signal<typeof import("./gutter") | undefined>(undefined);
  private readonly all = new Map<Buffer, BreakpointGutter>();
  private readonly stop: () => void;
  private loading?: Promise<unknown>;

  constructor(private readonly debugging: Debugging) {
    this.stop = effect(() => {
      const tabs = debugging.services.editor.files.value;
      const buffers = tabs.flatMap((tab) => tab.buffer.value ?? []);
      const code = this.code.value;
      if (buffers.length > 0) this.loading ??= this.load().catch(toastError);
      this.disposeExcept(buffers);
      for (const tab of tabs) {
        const buffer = tab.buffer.value;
        if (!code || !buffer || this.all.has(buffer)) continue;
        const gutter = untracked(() => new code.BreakpointGutter(debugging, tab, buffer));
        this.all.set(buffer, gutter);
      }
    });
  }

  /** The gutter of the active file and the cursor's line, if a breakpoint can go there. */
  atCursor(): { gutter: BreakpointGutter; line: number } | undefined {
    const buffer = this.debugging.services.editor.activeFile.peek()?.buffer.peek();
    const gutter = buffer && this.all.get(buffer);
    if (!gutter || !this.debugging.breakpoints.supports(buffer.file.path.peek())) return undefined;
    return { gutter, line: buffer.describe().line };
  }

  dispose(): void {
    this.stop();
    this.disposeExcept([]);
  }

  private async load(): Promise<void> {
    this.code.value = await import("./gutter");
  }

  private disposeExcept(buffers: Buffer[]): void {
    for (const [buffer, gutter] of this.all) {
      if (buffers.includes(buffer)) continue;
      gutter.dispose();
      this.all.delete(buffer);
    }
  }
}
