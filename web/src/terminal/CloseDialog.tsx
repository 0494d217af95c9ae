import { useEffect } from "preact/hooks";
import type { Terminal } from "../protocol.gen";
import { closeDialog, Dialog } from "../ui/Dialog";
import { asSentence } from "../ui/Message";
import type { Terminals } from "./terminals";

interface Props {
  terminals: Terminals;
  terminal: Terminal;
  /** The sandbox's description of what is running. */
  why: string;
}

export function CloseDialog({ terminals, terminal, why }: Props) {
  const listed = terminals.list.value.some(({ id }) => id === terminal.id);
  useEffect(() => void (listed || closeDialog()), [listed]);
  function run() {
    terminals.forceClose(terminal.id);
    closeDialog();
  }
  return (
    <Dialog
      title={`Close “${terminal.name}”?`}
      action={{ label: "Close terminal", danger: true, disabled: !terminals.connection.ready.value, run }}
    >
      <p>{asSentence(why)} Closing it ends what runs there.</p>
    </Dialog>
  );
}
