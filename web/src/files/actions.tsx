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
import { DeleteDialog, MoveDialog } from "./dialogs";
import { Menu, type MenuItem } from "./Menu";
import { absolute, shown } from "./paths";
import { folderAt, type Row } from "./rows";
import { choose } from "./sources";
import type { Tree } from "./tree";

/** What can be added to a folder. */
export function additions(tree: Tree, folder: string): MenuItem[] {
  const upload = (whole: boolean) =>
    choose(whole, (sources) => {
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
    { label: "Download the project", icon: Download, run: () => tree.bench.files.download("", true) },
    { label: "Refresh the files", icon: RefreshCw, run: () => tree.listings.refresh() },
  ];
}

async function copyPath(path: string): Promise<void> {
  if (await copy(path)) toast({ text: "The path was copied." });
}

/** What can be done to a row's file, in groups. */
export function rowActions(tree: Tree, { key: path, entry }: Row): MenuItem[][] {
  if (!entry) return [];
  const download = () => tree.bench.files.download(path, entry.kind === "folder");
  const remove = () => openDialog(<DeleteDialog tree={tree} path={path} entry={entry} />);
  return [
    [
      { label: "Copy path", icon: Copy, run: () => copyPath(absolute(path)) },
      { label: "Copy relative path", icon: Copy, run: () => copyPath(path) },
      ...(entry.kind === "other" ? [] : [{ label: "Download", icon: Download, run: download }]),
    ],
    [
      { label: "Rename", icon: Pencil, keys: "F2", run: () => tree.askName({ rename: path }) },
      { label: "Move…", icon: FolderInput, run: () => openDialog(<MoveDialog tree={tree} path={path} />) },
      { label: "Delete…", icon: Trash2, keys: "Delete", run: remove },
    ],
  ];
}

function under(element: Element) {
  const { left, bottom } = element.getBoundingClientRect();
  return { x: left + 12, y: bottom };
}

/** Opens the menu of a row, or with none that of the project, at a point or under an element. */
export function openMenu(tree: Tree, row: Row | undefined, where: MouseEvent | Element): void {
  const { x, y } = where instanceof Element ? under(where) : where;
  if (row) tree.cursor.value = row.key;
  const groups = [
    additions(tree, folderAt(row)),
    ...(row?.entry ? rowActions(tree, row) : [projectActions(tree)]),
  ];
  const label = `Actions for ${row?.entry ? shown(row.entry.name) : "the project"}`;
  openDialog(<Menu label={label} x={x} y={y} groups={groups} />);
}
