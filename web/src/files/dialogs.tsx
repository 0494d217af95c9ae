import { useState } from "preact/hooks";
import { useAction } from "../api/hooks";
import { type FileEntry, MaxPath } from "../protocol.gen";
import { closeDialog, Dialog } from "../ui/Dialog";
import { Problem } from "../ui/Message";
import { TextField } from "../ui/TextField";
import { join, nameOf, parentOf, resolve, shown } from "./paths";
import type { Tree } from "./tree";

function consequence({ kind, link }: FileEntry): string {
  if (link) return "Only the link is deleted. What it points to is kept.";
  return `This deletes the ${kind === "folder" ? "folder and all that is in it" : "file"}. There is no trash to get it back from.`;
}

export function DeleteDialog({ tree, path, entry }: { tree: Tree; path: string; entry: FileEntry }) {
  const { busy, error, run } = useAction();
  const remove = () => run(() => tree.remove(path).then(closeDialog));
  return (
    <Dialog
      title={`Delete “${shown(path)}”?`}
      action={{ label: busy ? "Deleting…" : "Delete", danger: true, disabled: busy, run: remove }}
    >
      <p>{consequence(entry)}</p>
      <Problem error={error} />
    </Dialog>
  );
}

export function MoveDialog({ tree, path }: { tree: Tree; path: string }) {
  const [folder, setFolder] = useState(`/${parentOf(path)}`);
  const { busy, error, run } = useAction();
  async function move() {
    await tree.move(path, join(resolve("", folder), nameOf(path)));
    closeDialog();
  }
  return (
    <Dialog
      title={`Move “${shown(nameOf(path))}”`}
      action={{ label: "Move", disabled: busy, run: () => run(move) }}
    >
      <TextField label="To the folder" value={folder} set={setFolder} maxLength={MaxPath} />
      <p class="muted">“/” is the project itself. A folder that does not exist is made.</p>
      <Problem error={error} />
    </Dialog>
  );
}
