import {
  Copy,
  Download,
  FilePlus,
  FolderInput,
  FolderPlus,
  FolderUp,
  Pencil,
  RefreshCw,
  Trash2,
  Upload,
} from "lucide-preact";
import { copy } from "../ui/clipboard";
import { openDialog } from "../ui/Dialog";
import { toast } from "../ui/toast";
import { count } from "./count";
import { DeleteDialog, MoveDialog } from "./dialogs";
import { Menu, type MenuItem } from "./Menu";
import { absolute } from "./paths";
import { describeRows, folderAt, type Row } from "./rows";
import { pickFiles } from "./sources";
import type { Tree } from "./tree";

/** Returns the menu items that add files or folders to a folder. */
export function createActions(tree: Tree, folder: string): MenuItem[] {
  const upload = (wholeFolder: boolean) =>
    pickFiles(wholeFolder, (sources) => {
      tree.expand(folder);
      tree.uploads.add(folder, async () => sources);
    });
  return [
    { label: "New file", icon: FilePlus, run: () => tree.askName({ make: "file", folder }) },
    { label: "New folder", icon: FolderPlus, run: () => tree.askName({ make: "folder", folder }) },
    { label: "Upload files…", icon: Upload, run: () => upload(false) },
    { label: "Upload a folder…", icon: FolderUp, run: () => upload(true) },
  ];
}

export function projectActions(tree: Tree): MenuItem[] {
  return [
    { label: "Download the project", icon: Download, run: () => tree.services.files.download("", true) },
    { label: "Refresh the files", icon: RefreshCw, run: () => tree.listings.refresh() },
  ];
}

async function copyPaths(paths: string[]): Promise<void> {
  if (await copy(paths.join("\n"))) toast({ text: `Copied ${count(paths.length, "path")}.` });
}

/** Returns the menu items for a row and the rows selected with it, in groups. */
export function rowActions(tree: Tree, row: Row): MenuItem[][] {
  const { key: path, entry } = row;
  if (!entry) return [];
  const rows = tree.selection.targetsOf(row);
  const paths = rows.map(({ key }) => key);
  const alone = paths.length === 1 && paths[0] === path;
  const download = () => tree.services.files.download(path, entry.kind === "folder");
  const rename = () => tree.askName({ rename: path });
  const remove = () => openDialog(<DeleteDialog tree={tree} rows={rows} />);
  return [
    [
      { label: "Copy path", icon: Copy, run: () => copyPaths(paths.map(absolute)) },
      { label: "Copy relative path", icon: Copy, run: () => copyPaths(paths) },
      ...(alone && entry.kind !== "other" ? [{ label: "Download", icon: Download, run: download }] : []),
    ],
    [
      ...(alone ? [{ label: "Rename", icon: Pencil, keys: "F2", run: rename }] : []),
      { label: "Move…", icon: FolderInput, run: () => openDialog(<MoveDialog tree={tree} rows={rows} />) },
      { label: "Delete…", icon: Trash2, keys: "Delete", run: remove },
    ],
  ];
}

function under(element: Element) {
  const { left, bottom } = element.getBoundingClientRect();
  return { x: left + 12, y: bottom };
}

/** Opens a row's context menu, or the project's if there is no row, at the pointer or under an element. */
export function openMenu(tree: Tree, row: Row | undefined, where: MouseEvent | Element): void {
  const { x, y } = where instanceof Element ? under(where) : where;
  if (row) tree.selection.moveCursor(row.key);
  const groups = [
    createActions(tree, folderAt(row)),
    ...(row?.entry ? rowActions(tree, row) : [projectActions(tree)]),
  ];
  const label = `Actions for ${row?.entry ? describeRows(tree.selection.targetsOf(row)) : "the project"}`;
  openDialog(<Menu label={label} x={x} y={y} groups={groups} />);
}
