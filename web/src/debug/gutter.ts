import type { Text } from "@codemirror/state";
import { computed, effect } from "@preact/signals";
import { save } from "../editor/actions";
import type { FileTab } from "../editor/tab";
import type { Buffer } from "../editor/text/buffer";
import { edits } from "../editor/text/compare";
import type { Breakpoint } from "../protocol.gen";
import { toast, toastError } from "../ui/toast";
import { askForBreakpoint } from "./BreakpointDialog";
import type { Debugging } from "./debugging";
import { type Mark, markExtension, marksOf, setMarks } from "./marks";

/** Returns the position of a line's first non-blank character, to which a mark is anchored. */
function anchor(doc: Text, line: number): number {
  const { from, text } = doc.line(Math.max(1, Math.min(line, doc.lines)));
  return from + Math.max(text.search(/\S/), 0);
}

/** Returns a function that maps a line of `before` to a position in `after`. */
function mapping(before: Text, after: Text): (line: number) => number {
  let changes: ReturnType<typeof edits> | undefined;
  return (line) => {
    if (before === after) return anchor(before, line);
    changes ??= edits(before, after);
    return changes.mapPos(anchor(before, line), 1);
  };
}

/**
 * Connects one buffer's gutter to the debugger. The server counts lines as they are on disk, so a mark
 * follows unsaved edits only on this page, and its breakpoint moves when they are saved.
 */
export class BreakpointGutter {
  /** How many saves still have breakpoint moves in flight. */
  private moving = 0;
  private readonly cleanups: (() => void)[];

  constructor(
    private readonly debugging: Debugging,
    private readonly tab: FileTab,
    private readonly buffer: Buffer,
  ) {
    const extension = markExtension(
      (line) => this.toggle(line),
      (line) => this.edit(line),
    );
    const wanted = computed(() => this.wanted());
    const used = computed(() => debugging.breakpoints.supports(tab.path.value) || wanted.value.length > 0);
    let base = buffer.base.peek();
    this.cleanups = [
      effect(() => {
        buffer.debugging.value = used.value ? extension : [];
      }),
      effect(() => {
        const [marks, dirty, now] = [wanted.value, buffer.dirty.value, buffer.base.value];
        // Keep the marks where they are through this page's own edits and saves. After any other change, use
        // the server's line numbers.
        const keep = tab.saving.peek() || this.moving > 0 || (dirty && now === base);
        base = now;
        // The buffer may be in the middle of an update.
        if (used.value) queueMicrotask(() => this.draw(marks, keep));
      }),
      debugging.services.editor.onSave((path) => path === tab.path.peek() && this.saved()),
    ];
  }

  toggle(line: number): void {
    const old = this.breakpointAt(line);
    const { breakpoints } = this.debugging;
    if (old) breakpoints.remove(old);
    else this.onDisk(line, (place) => breakpoints.set(place).catch(toastError));
  }

  edit(line: number): void {
    const old = this.breakpointAt(line);
    if (old) askForBreakpoint(this.debugging, old);
    else this.onDisk(line, (place) => askForBreakpoint(this.debugging, place));
  }

  dispose(): void {
    for (const stop of this.cleanups) stop();
  }

  private wanted(): (Omit<Mark, "at"> & { line: number })[] {
    const path = this.tab.path.value;
    const focus = this.debugging.focus.value;
    const marks = this.debugging.breakpoints.list.value.flatMap((breakpoint) => {
      const { id, line } = breakpoint;
      return breakpoint.path === path && line ? [{ key: `${id}:${line}`, line, breakpoint }] : [];
    });
    if (focus?.place.path !== path || !focus.place.line) return marks;
    const { line, frame } = focus.place;
    const caller = frame !== focus.stop.place.frame || focus.thread !== focus.stop.thread;
    return [...marks, { key: `${focus.key}:${line}`, line, caller }];
  }

  private draw(wanted: ReturnType<BreakpointGutter["wanted"]>, keep: boolean): void {
    const state = this.buffer.state.peek();
    const drawn = marksOf(state);
    if (wanted.length + drawn.length === 0) return;
    const find = mapping(this.savedText(), state.doc);
    const marks = wanted.map(({ line, ...mark }) => ({
      ...mark,
      at: (keep ? drawn.find(({ key }) => key === mark.key)?.at : undefined) ?? find(line),
    }));
    this.buffer.apply({ effects: setMarks.of(marks) });
  }

  private savedText(): Text {
    return (this.buffer.dirty.peek() ? this.buffer.base : this.buffer.state).peek().doc;
  }

  private breakpointAt(line: number): Breakpoint | undefined {
    const state = this.buffer.state.peek();
    return marksOf(state).find(({ at, breakpoint }) => breakpoint && state.doc.lineAt(at).number === line)
      ?.breakpoint;
  }

  /** Calls `use` with the line's position on disk. If the line is not on disk yet, it offers to save. */
  private onDisk(line: number, use: (place: { path: string; line: number }) => void): void {
    const { tab } = this;
    const { state } = this.buffer;
    const [saved, { doc }, path] = [this.savedText(), state.peek(), tab.path.peek()];
    const there = saved.lineAt(mapping(doc, saved)(line)).number;
    const run = async () => (await save(this.debugging.services.editor, [tab])) && use({ path, line });
    if (doc.lineAt(mapping(saved, doc)(there)).number === line) use({ path, line: there });
    else
      toast({ text: "A breakpoint needs a line that is saved.", action: { label: "Save and set it", run } });
  }

  private saved(): void {
    const [state, saved] = [this.buffer.state.peek(), this.savedText()];
    const find = mapping(state.doc, saved);
    const { breakpoints } = this.debugging;
    breakpoints.move(
      marksOf(state).flatMap(({ at, breakpoint }) =>
        breakpoint ? { breakpoint, to: saved.lineAt(find(state.doc.lineAt(at).number)).number } : [],
      ),
    );
    this.moving++;
    void breakpoints.settled.then(() => this.moving--);
  }
}
