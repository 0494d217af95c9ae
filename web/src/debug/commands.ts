import type { Command } from "../commands/commands";
import { askToAttach } from "./AttachPicker";
import { askForBreakpoint } from "./BreakpointDialog";
import { controls } from "./controls";
import { type Debugging, isLive } from "./debugging";
import { askToGrant } from "./GrantDialog";
import { askToLaunch } from "./LaunchDialog";
import type { Margins } from "./margins";

export function debugCommands(debugging: Debugging, margins?: Margins): Command[] {
  const { bench, breakpoints } = debugging;
  const disabled = !bench.connection.ready.value;
  const live = isLive(debugging.program.value);
  const cursor = margins?.atCursor();
  const commands: Command[] = [
    // With no program, F5 and F11 stay the browser's.
    ...controls(debugging).map(({ label, keys, disabled, run }) => ({
      title: label,
      ...(live ? { keys } : { hint: keys }),
      disabled,
      run,
    })),
    { title: "Start a program or a test…", disabled, run: () => askToLaunch(debugging) },
    { title: "Attach to a process…", disabled, run: () => askToAttach(debugging) },
    {
      title: "Set or remove a breakpoint",
      keys: "F9",
      disabled: !cursor,
      run: () => cursor?.margin.toggle(cursor.line),
    },
    {
      title: "Conditional or log breakpoint…",
      keys: "Shift+F9",
      disabled: !cursor,
      run: () => cursor?.margin.edit(cursor.line),
    },
    { title: "Break at a function…", disabled, run: () => askForBreakpoint(debugging, {}) },
    {
      title: "Remove all breakpoints",
      disabled: breakpoints.list.value.length === 0,
      run: () => breakpoints.removeAll(),
    },
    { title: "Let outside agents debug…", disabled, run: () => askToGrant(bench) },
  ];
  return commands.map((command) => ({ ...command, title: `Debug: ${command.title}` }));
}
