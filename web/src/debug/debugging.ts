import { batch, computed, effect, signal, untracked } from "@preact/signals";
import { ApiError } from "../api/http";
import { maximized, narrow, paneOf } from "../page/layout";
import type { DebugFrame, DebugProgram, DebugReport, DebugStop } from "../protocol.gen";
import { type DebugApi, debugApi, NO_WAIT } from "./api";
import { Breakpoints } from "./breakpoints";
import type { DebugServices } from "./services";
import { Transcript } from "./transcript";
import { isLive } from "./watch";

/** A stop stays on the screen for this long after its program resumes, so that a step does not flash. */
const LINGER_MS = 400;
/** For this long after a key press in the editor, a stop does not move the cursor. */
const TYPING_MS = 2000;
const MAX_HISTORY = 100;

/** The stack frame that the user has selected. */
export interface Focus {
  id: number;
  /** Identifies the stop. It is unique across stops and programs. */
  key: string;
  stop: DebugStop;
  thread: number;
  place: DebugFrame;
}

/** Reports whether a path is in the project. Only those files can be opened. */
export const inProject = (path?: string): path is string => !!path && !/^(\/|<|[a-z]+:)/.test(path);

const stopKey = ({ id, pid, stop }: DebugProgram) => stop && `${id} ${pid} ${stop.number}`;

/**
 * Reports whether two states belong to the same run. A restart keeps a program's id, and the states in
 * between may never have been sent.
 */
const isSameRun = (old: DebugProgram | undefined, now: DebugProgram) =>
  !!old &&
  (old.pid ?? now.pid) === now.pid &&
  old.output_end <= now.output_end &&
  (isLive(old) || !isLive(now));

/** This page's own debugger state, such as the selected program and frame. It outlives the panel. */
export class Debugging {
  readonly api: DebugApi;
  readonly breakpoints: Breakpoints;
  readonly programs = computed(() => this.services.debug.state.value?.programs ?? []);
  private readonly selectedId = signal<number | undefined>(undefined);
  readonly program = computed(() => {
    const all = this.programs.value;
    return all.find(({ id }) => id === this.selectedId.value) ?? all.findLast(isLive) ?? all.at(-1);
  });
  readonly focus = signal<Focus | undefined>(undefined);
  /** Whether the program is still at the selected stop, so that it can be queried. */
  readonly atStop = computed(() => {
    const program = this.program.value;
    return (
      this.services.connection.ready.value && !!program?.stop && stopKey(program) === this.focus.value?.key
    );
  });
  /** Counts evaluations, by the user or by an agent. */
  readonly evaluations = computed(() => this.program.value?.evaluations ?? 0);
  /** The paths of the expanded variables, so that they stay expanded after a step. */
  readonly opened = signal<ReadonlySet<string>>(new Set());
  /** The expressions that were evaluated, oldest first. */
  history: readonly string[] = [];

  private readonly transcripts = new Map<number, Transcript>();
  private seen = new Map<number, DebugProgram>();
  private evaluating = Promise.resolve();
  private controlledAt = 0;

  constructor(readonly services: DebugServices) {
    this.api = debugApi(services.connection.id);
    this.breakpoints = new Breakpoints(services, this.api);
  }

  /** Selects each new stop as it happens. It returns a function that ends this. */
  follow(): () => void {
    const resumed = computed(() => !!this.focus.value && !this.program.value?.stop);
    const cleanups = [
      effect(() => {
        const programs = this.programs.value;
        untracked(() => this.onPrograms(programs));
      }),
      effect(() => {
        if (!resumed.value) return;
        const timer = setTimeout(() => this.select(this.program.peek()), LINGER_MS);
        return () => clearTimeout(timer);
      }),
    ];
    return () => {
      for (const stop of cleanups) stop();
    };
  }

  select(program?: DebugProgram, open = true): void {
    const [stop, key] = [program?.stop, program && stopKey(program)];
    batch(() => {
      this.selectedId.value = program?.id;
      this.focus.value =
        program && stop && key
          ? { id: program.id, key, stop, thread: stop.thread, place: stop.place }
          : undefined;
    });
    if (stop && open) this.open(stop.place);
  }

  /** Selects a frame, and shows it in the editor and the variables. */
  selectFrame(thread: number, place: DebugFrame): void {
    const focus = this.focus.peek();
    if (focus) this.focus.value = { ...focus, thread, place };
    this.open(place);
  }

  /** Opens a place in the editor. It takes no focus, and hides no pane. */
  open({ path, line }: DebugFrame): void {
    if (!inProject(path)) return;
    const show = !narrow.peek() && !maximized.peek();
    this.services.editor.open(path, { at: { line: line ?? 1 }, focus: false, show });
  }

  /**
   * Makes a call that starts or resumes a program, after all pending breakpoint changes have been applied.
   */
  async control(act: (now: typeof NO_WAIT) => Promise<DebugReport>): Promise<void> {
    this.controlledAt = performance.now();
    await this.breakpoints.settled;
    const before = new Set(this.seen.keys());
    const { id } = (await act(NO_WAIT)).program;
    if (before.has(id) || this.selectedId.peek() === id) return;
    this.select(this.programs.peek().find((program) => program.id === id));
    this.selectedId.value = id;
  }

  /**
   * Evaluates an expression in a frame. Evaluations are serialized, so that each result follows its own
   * expression.
   */
  evaluate({ id, thread, place, key }: Focus, expression: string): void {
    const transcript = this.transcript(id);
    this.history = [...this.history.filter((old) => old !== expression), expression].slice(-MAX_HISTORY);
    this.evaluating = this.evaluating.then(async () => {
      transcript.add({ kind: "input", text: expression });
      try {
        if (key !== this.focus.peek()?.key)
          throw new Error("The expression was not evaluated, because the program has resumed.");
        const result = await this.api("evaluate", { id, thread, frame: place.frame, expression });
        transcript.add({ kind: "result", result, stop: key });
      } catch (cause) {
        transcript.add({ kind: "problem", text: ApiError.from(cause).message });
      }
    });
  }

  transcript(id: number): Transcript {
    const transcript = this.transcripts.get(id) ?? new Transcript(this.api, id);
    this.transcripts.set(id, transcript);
    return transcript;
  }

  private onPrograms(programs: DebugProgram[]): void {
    const before = this.seen;
    this.seen = new Map(programs.map((program) => [program.id, program]));
    const begun = programs.filter((program) => !isSameRun(before.get(program.id), program));
    for (const { id } of begun) this.transcripts.delete(id);
    for (const id of this.transcripts.keys()) if (!this.seen.has(id)) this.transcripts.delete(id);
    const added = begun.findLast(({ parent }) => !parent);
    const stopped = programs.findLast((program) => {
      const old = before.get(program.id);
      return program.stop && stopKey(program) !== (old && stopKey(old));
    });
    const { typedAt } = this.services.editor;
    const typing =
      paneOf(document.activeElement) === "editor" &&
      typedAt > Math.max(this.controlledAt, performance.now() - TYPING_MS);
    const current = this.program.peek();
    // When the selected program ends, select a stopped program so that the stop is seen, or else the parent,
    // which has the child's output.
    const successor =
      current && !isLive(current) && isLive(before.get(current.id))
        ? (programs.findLast(({ stop }) => stop) ?? programs.find(({ id }) => id === current.parent))
        : undefined;
    if (stopped ?? successor) this.select(stopped ?? successor, !typing);
    else if (added && !current?.stop) this.select(added);
    else if (current?.id !== (this.focus.peek() ?? current)?.id) this.select(current, false);
  }
}

const all = new WeakMap<DebugServices, Debugging>();

export function debuggingOf(services: DebugServices): Debugging {
  const debugging = all.get(services) ?? new Debugging(services);
  all.set(services, debugging);
  return debugging;
}
