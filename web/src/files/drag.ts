import { useEffect, useState } from "preact/hooks";
import { toast, toastError } from "../ui/toast";
import { join, nameOf, parentOf, shown, within } from "./paths";
import { carriesFiles, dropped } from "./sources";
import type { Tree } from "./tree";

const ROW_TYPE = "application/x-carrel-row";
const OPEN_AFTER_MS = 700;

/** The path being dragged. The event itself does not tell until the drop, and another page could forge it. */
let dragged: string | undefined;

/** Makes a row draggable. */
export function draggable(tree: Tree, path: string) {
  return {
    draggable: true,
    onDragStart(event: DragEvent) {
      // Selected, it stays on the page however far the tree scrolls.
      dragged = tree.cursor.value = path;
      event.dataTransfer?.setData(ROW_TYPE, "row");
    },
    onDragEnd() {
      dragged = undefined;
    },
  };
}

async function moveInto(tree: Tree, from: string, folder: string): Promise<void> {
  const to = join(folder, nameOf(from));
  await tree.move(from, to);
  toast({
    text: `Moved ${shown(nameOf(from))} to ${shown(folder) || "the top of the project"}.`,
    action: { label: "Undo", run: () => tree.move(to, from).catch(toastError) },
  });
}

/** The folder that a drop here would go to, if it can be dropped. Rows name theirs in data-folder. */
function destination(event: DragEvent): string | undefined {
  const row = event.target instanceof Element ? event.target.closest<HTMLElement>("[data-folder]") : null;
  const folder = row?.dataset.folder ?? "";
  if (carriesFiles(event)) return folder;
  if (dragged === undefined || !event.dataTransfer?.types.includes(ROW_TYPE)) return undefined;
  return within(dragged, folder) || parentOf(dragged) === folder ? undefined : folder;
}

/** Lets an element take rows, and files from the device. Target is the folder that the pointer is over. */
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
    if (carriesFiles(event)) tree.uploads.add(folder, dropped(event.dataTransfer));
    else if (dragged) moveInto(tree, dragged, folder).catch(toastError);
  }
  return { target, handlers: { onDragEnter: over, onDragOver: over, onDragLeave: leave, onDrop: drop } };
}
