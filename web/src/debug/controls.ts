import {
  ArrowDownToDot,
  ArrowUpFromDot,
  type LucideIcon,
  Pause,
  Play,
  RedoDot,
  RotateCw,
  Square,
  Unplug,
} from "lucide-preact";
import type { ApiError } from "../api/http";
import { save } from "../editor/actions";
import type { StepKind } from "../protocol.gen";
import { toastError } from "../ui/toast";
import type { Debugging } from "./debugging";
import { isLive } from "./watch";

export interface Control {
  label: string;
  icon: LucideIcon;
  keys: string;
  disabled: boolean;
  run(): void;
}

/**
 * Shows an error, unless it is a conflict. That means a quick second key or the agent had already resumed the
 * program, which the panel shows.
 */
function report(error: ApiError): void {
  if (error.code !== "conflict") toastError(error);
}

/** The commands for the selected program, shared by the toolbar and the palette. */
export function controls(debugging: Debugging): Control[] {
  const { api } = debugging;
  const { editor } = debugging.services;
  const program = debugging.program.value;
  const { id, attached, parent, state } = (debugging.services.connection.ready.value && program) || {};
  const control = (act: Parameters<Debugging["control"]>[0]) => () =>
    void debugging.control(act).catch(report);
  const restart = control((noWait) => api("debug_restart", { id, ...noWait }));
  const step = (kind: StepKind, icon: LucideIcon, keys: string): Control => ({
    label: `Step ${kind}`,
    icon,
    keys,
    disabled: state !== "stopped",
    run: control((noWait) => api("debug_step", { id, step: kind, ...noWait })),
  });
  return [
    {
      label: "Continue",
      icon: Play,
      keys: "F5",
      disabled: state !== "stopped",
      run: control((noWait) => api("debug_continue", { id, ...noWait })),
    },
    {
      label: "Pause",
      icon: Pause,
      keys: "F6",
      disabled: state !== "running",
      run: control((noWait) => api("debug_pause", { id, ...noWait })),
    },
    step("over", RedoDot, "F10"),
    step("into", ArrowDownToDot, "F11"),
    step("out", ArrowUpFromDot, "Shift+F11"),
    {
      label: "Restart",
      icon: RotateCw,
      keys: "Mod+Shift+F5",
      disabled: !id || !!attached || !!parent,
      async run() {
        const unsaved = editor.files.peek().filter((tab) => tab.dirty.peek());
        if (await save(editor, unsaved)) restart();
      },
    },
    {
      label: attached ? "Detach" : "Stop",
      icon: attached ? Unplug : Square,
      keys: "Shift+F5",
      disabled: !id || !isLive(program),
      run: control(() => api("debug_stop", { id })),
    },
  ];
}
