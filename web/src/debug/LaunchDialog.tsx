import { useState } from "preact/hooks";
import { useAction } from "../api/hooks";
import { save } from "../editor/actions";
import { reveal } from "../page/layout";
import { closeDialog, Dialog, openDialog } from "../ui/Dialog";
import { InlineError } from "../ui/Message";
import { TextField } from "../ui/TextField";
import type { Debugging } from "./debugging";

/** The last test and arguments for each program, most recent last. */
const launches = new Map<string, { test: string; args: string }>();

/** Splits at spaces, but not within quotes. Nothing is expanded. */
function split(args: string): string[] {
  const words = args.match(/(?:"[^"]*"|'[^']*'|\S)+/g) ?? [];
  return words.map((word) => word.replace(/"([^"]*)"|'([^']*)'/g, "$1$2"));
}

function LaunchDialog({ debugging, first }: { debugging: Debugging; first: string }) {
  const { editor } = debugging.services;
  const [program, setProgram] = useState(first);
  const [test, setTest] = useState(launches.get(first)?.test ?? "");
  const [args, setArgs] = useState(launches.get(first)?.args ?? "");
  const { busy, error, run } = useAction();
  const dirty = editor.files.value.filter((tab) => tab.dirty.value);
  const start = () =>
    run(async () => {
      launches.delete(program);
      launches.set(program, { test, args });
      if (!(await save(editor, dirty))) return closeDialog();
      const launch = { program: program.trim(), test: test.trim(), args: split(args) };
      await debugging.control((noWait) => debugging.api("debug_launch", { ...launch, ...noWait }));
      closeDialog();
      reveal("debugger");
    });
  const label = dirty.length > 0 ? "Save all and start" : "Start";
  return (
    <Dialog
      title="Debug a program"
      action={{ label: busy ? "Starting…" : label, disabled: busy, run: start }}
    >
      <TextField label="File, or Go package" required value={program} set={setProgram} maxLength={4096} />
      <TextField
        label="Only this test"
        placeholder="Optional: TestSum, test_sum, or a title"
        value={test}
        set={setTest}
        maxLength={1024}
      />
      <TextField label="Arguments" placeholder="Optional" value={args} set={setArgs} maxLength={16384} />
      <InlineError error={error} />
    </Dialog>
  );
}

/** Opens the launch dialog, filled in with the open file, or else the last program. */
export function askToLaunch(debugging: Debugging): void {
  const open = debugging.services.editor.activePath.peek();
  const first = open && debugging.breakpoints.supports(open) ? open : [...launches.keys()].at(-1);
  openDialog(<LaunchDialog debugging={debugging} first={first ?? ""} />);
}
