import { useState } from "preact/hooks";
import { useAction } from "../api/hooks";
import type { EditorServices } from "../editor/services";
import { type Checkpoint, MaxLabel } from "../protocol.gen";
import { closeDialog, Dialog, openDialog } from "../ui/Dialog";
import { InlineError } from "../ui/Message";
import { TextField } from "../ui/TextField";
import { Timestamp } from "../ui/Timestamp";
import { toast } from "../ui/toast";
import { type History, historyOf } from "./history";
import { fileCount } from "./labels";

function TakeDialog({ history }: { history: History }) {
  const [label, setLabel] = useState("");
  const { busy, error, run } = useAction();
  const take = () =>
    run(async () => {
      const { skipped } = await history.api.take({ label });
      closeDialog();
      toast({ text: skipped ? `Saved, except for ${fileCount(skipped)}. The Timeline says why.` : "Saved." });
      await history.refresh();
    });
  return (
    <Dialog title="Take a checkpoint" action={{ label: "Save", disabled: busy, run: take }}>
      <TextField label="Label" placeholder="Optional" value={label} set={setLabel} maxLength={MaxLabel} />
      <InlineError error={error} />
    </Dialog>
  );
}

export function askToTake(services: EditorServices): void {
  openDialog(<TakeDialog history={historyOf(services)} />);
}

export function RemoveDialog({ history, checkpoint }: { history: History; checkpoint: Checkpoint }) {
  const { busy, error, run } = useAction();
  const remove = () =>
    run(async () => {
      await history.api.remove(checkpoint.id);
      closeDialog();
      await history.refresh();
    });
  return (
    <Dialog
      title="Delete this checkpoint?"
      action={{ label: "Delete", danger: true, disabled: busy, run: remove }}
    >
      <p>
        File versions that exist only in the checkpoint of <Timestamp at={checkpoint.at} /> are deleted
        permanently. The project's files stay as they are.
      </p>
      <InlineError error={error} />
    </Dialog>
  );
}
