import { useState } from "preact/hooks";
import { useAction } from "../api/hooks";
import type { Breakpoint } from "../protocol.gen";
import { closeDialog, Dialog, openDialog } from "../ui/Dialog";
import { InlineError } from "../ui/Message";
import { TextField } from "../ui/TextField";
import type { Debugging } from "./debugging";
import { locationLabel } from "./labels";

function BreakpointDialog({ debugging, old }: { debugging: Debugging; old: Partial<Breakpoint> }) {
  const { id, path, line } = old;
  const [name, setName] = useState(old.function ?? "");
  const [condition, setCondition] = useState(old.condition ?? "");
  const [log, setLog] = useState(old.log ?? "");
  const { busy, error, run } = useAction();
  const set = () =>
    run(async () => {
      const place = path ? { path, line } : { function: name.trim() };
      await debugging.breakpoints.set({ ...place, condition: condition.trim(), log, replaces: id });
      closeDialog();
    });
  return (
    <Dialog
      title={path ? `Breakpoint at ${locationLabel(old)}` : "Break at a function"}
      action={{ label: "Set", disabled: busy, run: set }}
    >
      {!path && (
        <TextField
          label="Function"
          placeholder="main.total"
          required
          value={name}
          set={setName}
          maxLength={500}
        />
      )}
      <TextField
        label="Only if"
        placeholder="count > 3"
        value={condition}
        set={setCondition}
        maxLength={4096}
      />
      {path && (
        <TextField
          label="Log this, and do not stop"
          placeholder="count is {count}"
          value={log}
          set={setLog}
          maxLength={4096}
        />
      )}
      <p class="muted">Expressions run in the program, each time that it gets here.</p>
      <InlineError error={error} />
    </Dialog>
  );
}

/** Edits or creates a breakpoint: at a line if `old` has a path, and otherwise at a function. */
export function askForBreakpoint(debugging: Debugging, old: Partial<Breakpoint>): void {
  openDialog(<BreakpointDialog debugging={debugging} old={old} />);
}
