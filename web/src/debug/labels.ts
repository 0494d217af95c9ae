import { nameOf, printable } from "../files/paths";
import type { Breakpoint, DebugFrame, Debugger, DebugProgram } from "../protocol.gen";

export const ACTOR_NAMES: Record<Debugger, string> = {
  user: "you",
  agent: "the agent",
  outside: "an outside agent",
};

const REASONS: Record<string, string> = {
  breakpoint: "At a breakpoint",
  step: "After a step",
  pause: "Paused",
  exception: "At an exception",
};

/** The exit code after SIGKILL, which is how a program is stopped. */
const KILLED = 137;

export function stateOf({ state, stop, exit_code }: DebugProgram): string {
  if (stop) return REASONS[stop.reason] ?? `Stopped: ${printable(stop.reason)}`;
  if (exit_code === KILLED) return "Killed";
  if (exit_code !== undefined) return `Exited with ${exit_code}`;
  return state.charAt(0).toUpperCase() + state.slice(1);
}

export function locationLabel({ path, line }: Pick<DebugFrame, "path" | "line">): string {
  return path ? printable(nameOf(path)) + (line ? `:${line}` : "") : "";
}

/** The classes that draw a breakpoint, in the gutter and in the list. */
export function breakpointClasses({ condition, log, verified, problem }: Breakpoint): string {
  let kind = "simple";
  if (log) kind = "logging";
  else if (condition) kind = "conditional";
  let state = "unverified";
  if (verified) state = "verified";
  else if (problem) state = "refused";
  return `breakpoint ${kind} ${state}`;
}

export function describe({ condition, log, verified, problem, by }: Breakpoint): string {
  return [
    `Breakpoint set by ${ACTOR_NAMES[by]}`,
    condition && `If ${condition}`,
    log && `Logs ${log}`,
    !verified && (problem ? `Refused: ${problem}` : "Not set in any running program yet"),
  ]
    .filter(Boolean)
    .join("\n");
}

/** Returns a program's text without colour codes, and with other control characters as visible symbols. */
export function plainText(text: string): string {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it removes.
  return text.replace(/\x1b\[[0-9;?]*[A-Za-z]|\r/g, "").replace(/[^\n\t]+/g, printable);
}
