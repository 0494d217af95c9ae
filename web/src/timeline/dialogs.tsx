import { useState } from "preact/hooks";
import { useAction } from "../api/hooks";
import { shown } from "../files/paths";
import { type Checkpoint, MaxLabel, type Restored } from "../protocol.gen";
import type { Bench } from "../shell/bench";
import { closeDialog, Dialog, openDialog } from "../ui/Dialog";
import { Problem } from "../ui/Message";
import { TextField } from "../ui/TextField";
import { toast } from "../ui/toast";
import { When } from "../ui/When";
import { type History, historyOf } from "./history";
import { files, SKIPPED } from "./words";

function TakeDialog({ history }: { history: History }) {
  const [label, setLabel] = useState("");
  const { busy, error, run } = useAction();
  const take = () =>
    run(async () => {
      const { skipped } = await history.api.take({ label });
      closeDialog();
      toast({ text: skipped ? `Saved, but for ${files(skipped)}. The Timeline says why.` : "Saved." });
      await history.refresh();
    });
  return (
    <Dialog title="Take a checkpoint" action={{ label: "Save", disabled: busy, run: take }}>
      <TextField label="Label" placeholder="Optional" value={label} set={setLabel} maxLength={MaxLabel} />
      <Problem error={error} />
    </Dialog>
  );
}

export function askToTake(bench: Bench): void {
  openDialog(<TakeDialog history={historyOf(bench)} />);
}

function Leftovers({ restored: { skipped, setAside } }: { restored: Restored }) {
  return (
    <Dialog title="Restored, but for these">
      <ul class="leftovers">
        {skipped.map(({ path, reason }) => (
          <li key={path}>
            <bdi>{shown(path)}</bdi> {SKIPPED[reason]}, so it was left as it is.
          </li>
        ))}
        {setAside.map((path) => (
          <li key={path}>
            <bdi>{shown(path)}</bdi> is what was in the way, and in no checkpoint.
          </li>
        ))}
      </ul>
    </Dialog>
  );
}

interface Target {
  history: History;
  checkpoint: Pick<Checkpoint, "id" | "at">;
  paths?: string[];
  /** The checkpoint lacks the one path. */
  deletes?: boolean;
}

function RestoreDialog({ history, checkpoint, paths, deletes }: Target) {
  const { busy, error, run } = useAction();
  const restore = () =>
    run(async () => {
      const restored = await history.api.restore(checkpoint.id, paths).finally(() => {
        history.restores.value++;
        void history.refresh();
      });
      closeDialog();
      if (restored.skipped.length + restored.setAside.length > 0)
        openDialog(<Leftovers restored={restored} />);
      const before = { id: restored.undo, at: new Date().toISOString() };
      toast({
        text: `Restored: ${files(restored.written)} written, ${restored.removed.toLocaleString("en")} removed.`,
        action: { label: "Undo", run: () => askToRestore({ history, checkpoint: before, paths }) },
      });
    });
  const agent = history.bench.connection.session.value?.agent;
  return (
    <Dialog
      title={
        paths
          ? `Restore ${paths.length > 1 ? files(paths.length) : shown(paths[0] ?? "")}?`
          : "Restore everything?"
      }
      action={{ label: busy ? "Restoring…" : "Restore", disabled: busy, run: restore }}
    >
      <p>
        {paths ? "It goes" : "The project goes"} back to how it was at <When at={checkpoint.at} />
        {deletes
          ? ", when it was not there: it is deleted."
          : paths
            ? "."
            : ", git's commits and branches included."}{" "}
        A checkpoint is taken first, so you can undo this. Programs pause meanwhile.
      </p>
      {agent?.state === "working" && (
        <p class="problem">The agent is still working, and will go on afterwards.</p>
      )}
      <Problem error={error} />
    </Dialog>
  );
}

export function askToRestore(target: Target): void {
  openDialog(<RestoreDialog {...target} />);
}

export function RemoveDialog({ history, checkpoint }: Target) {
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
        What only the checkpoint of <When at={checkpoint.at} /> holds is lost for good. The project's files
        stay as they are.
      </p>
      <Problem error={error} />
    </Dialog>
  );
}
