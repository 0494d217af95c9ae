import { call, LONG_TIMEOUT_MS, sessionRoute } from "../api/http";
import type * as wire from "../protocol.gen";

/** Each tool that the IDE uses, with its body and its result. */
interface Tools {
  debug_launch: [wire.DebugLaunch, wire.DebugReport];
  debug_attach: [wire.DebugAttach, wire.DebugReport];
  debug_restart: [wire.DebugWait, wire.DebugReport];
  debug_stop: [wire.DebugTarget, wire.DebugReport];
  debug_continue: [wire.DebugWait, wire.DebugReport];
  debug_step: [wire.DebugStep, wire.DebugReport];
  debug_pause: [wire.DebugWait, wire.DebugReport];
  debug_wait: [wire.DebugWait, wire.DebugReport];
  list_processes: [wire.DebugPage, wire.DebugProcesses];
  set_auto_attach: [wire.AutoAttach, wire.DebugState];
  set_breakpoint: [wire.NewBreakpoint, wire.Breakpoint];
  remove_breakpoint: [wire.BreakpointRemoval, wire.DebugState];
  set_exception_breakpoints: [wire.ExceptionChoice, wire.DebugState];
  list_tasks: [wire.DebugListing, wire.DebugTasks];
  get_threads: [wire.DebugListing, wire.DebugTasks];
  get_call_stack: [wire.StackQuery, wire.DebugStack];
  get_scopes: [wire.FrameQuery, wire.DebugVariables];
  get_variables: [wire.VariablesQuery, wire.DebugVariables];
  get_output: [wire.OutputQuery, wire.DebugOutput];
  evaluate: [wire.Evaluation, wire.DebugVariable];
}

/**
 * Options that make a call return without waiting for a stop. The IDE learns of stops from the shared state.
 */
export const NO_WAIT = { timeout_seconds: 0 };

export function debugApi(id: string) {
  return <T extends keyof Tools>(tool: T, body: Tools[T][0]) =>
    call<Tools[T][1]>("POST", `${sessionRoute(id)}/debug/${tool}`, body, LONG_TIMEOUT_MS);
}

export type DebugApi = ReturnType<typeof debugApi>;
