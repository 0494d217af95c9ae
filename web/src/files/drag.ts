import { useEffect, useState } from "preact/hooks";
import { toast, toastError } from "../ui/toast";
import { join, printable, within } from "./paths";
import { describeRows, type Row } from "./rows";
import { captureDrop, carriesFiles } from "./sources";
import type { Tree } from "./tree";

const ROW_TYPE = "application/x-carrel-row";
const OPEN_AFTER_MS = 700;

/**
 * The rows being dragged. The event's own data is unreadable until the drop, and another page could forge it.
 */
let dragged: Row[] = [];

export function draggable({ selection }: Tree, row: Row) {
  return {
    draggable: true,
    onDragStart(event: DragEvent) {
      // The cursor's row stays rendered however far the tree scrolls.
      selection.moveCursor(row.key);
      dragged = selection.targetsOf(row);
      event.dataTransfer?.setData(ROW_TYPE, "row");
    },
    onDragEnd() {
      dragged = [];
    },
  };
}

async function moveInto(tree: Tree, rows: Row[], folder: string): Promise<void> {
  const there = (row: Row) => join(folder, row.text);
  const moved: Row[] = [];
  async function undo() {
    for (const row of moved) await tree.move(there(row), row.key).catch(toastError);
  }
  for (const row of rows) await tree.move(row.key, there(row)).then(() => moved.push(row), toastError);
  if (moved.length === 0) return;
  const text = `Moved ${describeRows(moved)} to ${printable(folder) || "the top of the project"}.`;
  toast({ text, action: { label: "Undo", run: undo } });
}

/**
 * Returns the folder that a drop here would go to, or undefined if the drop is not allowed. Each row names
 * its folder in data-folder.
 */
function destination(event: DragEvent): string | undefined {
  const row = event.target instanceof Element ? event.target.closest<HTMLElement>("[data-folder]") : null;
  const folder = row?.dataset.folder ?? "";
  if (carriesFiles(event)) return folder;
  if (!event.dataTransfer?.types.includes(ROW_TYPE)) return undefined;
  const useless =
    dragged.some(({ key }) => within(key, folder)) || dragged.every((row) => row.folder === folder);
  return useless ? undefined : folder;
}

/**
 * Lets an element accept dropped rows, and files from the device. `target` is the folder under the pointer.
 */
export function useDrops(tree: Tree) {
  const [target, setTarget] = useState<string>();
  useEffect(() => {
    const timer = target ? setTimeout(() => tree.expand(target), OPEN_AFTER_MS) : undefined;
    return () => clearTimeout(timer);
  }, [target]);

  function over(event: DragEvent) {
    const folder = destination(event);
    setTarget(folder);
    if (folder === undefined || !event.dataTransfer) return;
    event.preventDefault();
    event.dataTransfer.dropEffect = carriesFiles(event) ? "copy" : "move";
  }
  function leave({ currentTarget, relatedTarget }: DragEvent) {
    const inside = currentTarget instanceof Node && relatedTarget instanceof Node;
    if (!inside || !currentTarget.contains(relatedTarget)) setTarget(undefined);
  }
  function drop(event: DragEvent) {
    const folder = destination(event);
    setTarget(undefined);
    if (folder === undefined || !event.dataTransfer) return;
    event.preventDefault();
    tree.expand(folder);
    if (carriesFiles(event)) tree.uploads.add(folder, captureDrop(event.dataTransfer));
    else void moveInto(tree, dragged, folder);
  }
  return { target, handlers: { onDragEnter: over, onDragOver: over, onDragLeave: leave, onDrop: drop } };
}
