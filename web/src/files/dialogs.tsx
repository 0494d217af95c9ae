import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction } from "../api/hooks";
import { MaxPath } from "../protocol.gen";
import { closeDialog, Dialog } from "../ui/Dialog";
import { InlineError } from "../ui/Message";
import { TextField } from "../ui/TextField";
import { NameList } from "./NameList";
import { join, nameOf, resolve } from "./paths";
import { describeRows, type Row } from "./rows";
import type { Tree } from "./tree";

interface Props {
  tree: Tree;
  rows: Row[];
}

/**
 * Acts on each row in order, then closes the dialog. After a failure, a retry continues with the remaining
 * rows.
 */
function useEach(rows: Row[], act: (path: string) => Promise<void>) {
  const [left, setLeft] = useState(rows);
  const { busy, error, run } = useAction();
  const open = useRef(true);
  useLayoutEffect(
    () => () => {
      open.current = false;
    },
    [],
  );
  async function all() {
    for (const [i, { key }] of left.entries()) {
      setLeft(left.slice(i));
      await act(key);
      if (!open.current) return;
    }
    closeDialog();
  }
  return { left, busy, error, run: () => run(all) };
}

function consequence(rows: Row[]): string {
  if (rows.every(({ entry }) => entry?.link)) return "What a link points to is kept.";
  const folders = rows.some(({ entry }) => entry?.kind === "folder" && !entry.link);
  return `${folders ? "A folder is deleted with everything in it. " : ""}Deleted files do not go to a trash.`;
}

export function DeleteDialog({ tree, rows }: Props) {
  const { left, busy, error, run } = useEach(rows, (path) => tree.remove(path));
  return (
    <Dialog
      title={`Delete ${describeRows(left)}?`}
      action={{ label: busy ? "Deleting…" : "Delete", danger: true, disabled: busy, run }}
    >
      {left.some(({ key, text }) => left.length > 1 || key !== text) && (
        <NameList names={left.map(({ key }) => key)} />
      )}
      <p>{consequence(left)}</p>
      <InlineError error={error} />
    </Dialog>
  );
}

export function MoveDialog({ tree, rows }: Props) {
  const [folder, setFolder] = useState(`/${rows[0]?.folder ?? ""}`);
  const { left, busy, error, run } = useEach(rows, (path) =>
    tree.move(path, join(resolve("", folder), nameOf(path))),
  );
  return (
    <Dialog title={`Move ${describeRows(left)}`} action={{ label: "Move", disabled: busy, run }}>
      <TextField label="To the folder" value={folder} set={setFolder} maxLength={MaxPath} />
      <p class="muted">“/” is the project itself. A folder that does not exist is made.</p>
      <InlineError error={error} />
    </Dialog>
  );
}
