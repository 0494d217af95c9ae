import { effect, signal, untracked } from "@preact/signals";
import type { Buffer } from "../editor/text/buffer";
import { toastError } from "../ui/toast";
import type { Debugging } from "./debugging";
import type { Margin } from "./margin";

/** Gives each open buffer a Margin. That needs CodeMirror, so its code loads with the first of them. */
export class Margins {
  private readonly code = signal<typeof import("./margin") | undefined>(undefined);
  private readonly all = new Map<Buffer, Margin>();
  private readonly stop: () => void;
  private loading?: Promise<unknown>;

  constructor(private readonly debugging: Debugging) {
    this.stop = effect(() => {
      const tabs = debugging.services.editor.files.value;
      const buffers = tabs.flatMap((tab) => tab.buffer.value ?? []);
      const code = this.code.value;
      if (buffers.length > 0) this.loading ??= this.load().catch(toastError);
      this.keep(buffers);
      for (const tab of tabs) {
        const buffer = tab.buffer.value;
        if (!code || !buffer || this.all.has(buffer)) continue;
        const margin = untracked(() => new code.Margin(debugging, tab, buffer));
        this.all.set(buffer, margin);
      }
    });
  }

  /** The margin of the active file and the cursor's line, if a breakpoint can go there. */
  atCursor(): { margin: Margin; line: number } | undefined {
    const buffer = this.debugging.services.editor.activeFile.peek()?.buffer.peek();
    const margin = buffer && this.all.get(buffer);
    if (!margin || !this.debugging.breakpoints.fits(buffer.file.path.peek())) return undefined;
    return { margin, line: buffer.describe().line };
  }

  dispose(): void {
    this.stop();
    this.keep([]);
  }

  private async load(): Promise<void> {
    this.code.value = await import("./margin");
  }

  private keep(buffers: Buffer[]): void {
    for (const [buffer, margin] of this.all) {
      if (buffers.includes(buffer)) continue;
      margin.dispose();
      this.all.delete(buffer);
    }
  }
}
