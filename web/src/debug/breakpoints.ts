import { computed } from "@preact/signals";
import type { Breakpoint, NewBreakpoint } from "../protocol.gen";
import { toastError } from "../ui/toast";
import type { DebugApi } from "./api";
import type { DebugServices } from "./services";

export interface Move {
  breakpoint: Breakpoint;
  to: number;
}

/** The session's breakpoints. Changes are sent one at a time, in order. */
export class Breakpoints {
  readonly list = computed(() => this.services.debug.state.value?.breakpoints ?? []);
  /** Resolves when every change so far has been answered. */
  settled: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly services: DebugServices,
    private readonly api: DebugApi,
  ) {}

  /** Reports whether a debugger supports the file's extension. */
  supports(path: string): boolean {
    const languages = this.services.debug.state.value?.languages ?? [];
    return languages.some(({ extensions }) => extensions.some((ending) => path.endsWith(ending)));
  }

  set(breakpoint: NewBreakpoint): Promise<unknown> {
    return this.enqueue(() => this.api("set_breakpoint", breakpoint));
  }

  remove({ id }: Breakpoint): void {
    this.enqueue(() => this.api("remove_breakpoint", { breakpoint: id })).catch(toastError);
  }

  removeAll(): void {
    this.enqueue(() => this.api("remove_breakpoint", { all: true })).catch(toastError);
  }

  /**
   * Moves a file's breakpoints, in an order that never puts a breakpoint on a line that another still
   * occupies.
   */
  move(moves: Move[]): void {
    const sorted = moves.toSorted((a, b) => a.to - b.to);
    const up = sorted.filter(({ breakpoint, to }) => to < (breakpoint.line ?? 0));
    const down = sorted.filter(({ breakpoint, to }) => to > (breakpoint.line ?? 0)).reverse();
    for (const { breakpoint, to } of [...up, ...down]) {
      const { id, path, condition, log } = breakpoint;
      this.set({ path, line: to, condition, log, replaces: id }).catch(toastError);
    }
  }

  private enqueue(task: () => Promise<unknown>): Promise<unknown> {
    const done = this.settled.then(task);
    this.settled = done.catch(() => {});
    return done;
  }
}
