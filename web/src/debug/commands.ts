import type { Command } from "../commands/commands";
import { isShown } from "../page/layout";
import { askToAttach } from "./AttachPicker";
import { askForBreakpoint } from "./BreakpointDialog";
import { controls } from "./controls";
import type { Debugging } from "./debugging";
import { askToGrant } from "./GrantDialog";
import type { BreakpointGutters } from "./gutters";
import { askToLaunch } from "./LaunchDialog";
import { isLive } from "./watch";

export function debugCommands(debugging: Debugging, gutters?: BreakpointGutters): Command[] {
  const { services, breakpoints } = debugging;
  const disabled = !services.connection.ready.value;
  const live = isLive(debugging.program.value);
  const cursor = gutters?.atCursor();
  // An extra F5 must not reload the page. F5 and F11 are left to the browser only if there is no program and
  // the panel is hidden.
  const shown = isShown("debugger");
  const commands: Command[] = [
    {
      title: "Start a program or a test…",
      keys: shown && !live ? "F5" : undefined,
      disabled,
      run: () => askToLaunch(debugging),
    },
    ...controls(debugging).map(({ label, keys, disabled, run }) => ({
      title: label,
      ...(live || shown ? { keys } : { hint: keys }),
      disabled,
      run,
    })),
    { title: "Attach to a process…", disabled, run: () => askToAttach(debugging) },
    {
      title: "Set or remove a breakpoint",
      keys: "F9",
      disabled: !cursor,
      run: () => cursor?.gutter.toggle(cursor.line),
    },
    {
      title: "Conditional or log breakpoint…",
      keys: "Shift+F9",
      disabled: !cursor,
      run: () => cursor?.gutter.edit(cursor.line),
    },
    { title: "Break at a function…", disabled, run: () => askForBreakpoint(debugging, {}) },
    {
      title: "Remove all breakpoints",
      disabled: breakpoints.list.value.length === 0,
      run: () => breakpoints.removeAll(),
    },
    { title: "Let outside agents debug…", disabled, run: () => askToGrant(services) },
  ];
  return commands.map((command) => ({ ...command, title: `Debug: ${command.title}` }));
}
