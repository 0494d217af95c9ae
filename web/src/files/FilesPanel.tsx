import "./files.css";
import { CopyMinus, Ellipsis, FolderOpen } from "lucide-preact";
import { GO_TO_FILE_KEYS, useCommands } from "../commands/commands";
import { focusPane } from "../page/layout";
import { openDialog } from "../ui/Dialog";
import { IconButton } from "../ui/IconButton";
import { Loading, Message } from "../ui/Message";
import { createActions, openMenu, projectActions, rowActions } from "./actions";
import { useDrops } from "./drag";
import { FileTree } from "./FileTree";
import type { MenuItem } from "./Menu";
import { OfflineNote, PanelError } from "./PanelError";
import { QuickOpen } from "./QuickOpen";
import { describeRows, folderAt } from "./rows";
import type { Tree } from "./tree";
import { UploadStatus } from "./UploadStatus";

function commands(tree: Tree) {
  const { editor, connection } = tree.services;
  const row = tree.selection.row();
  const what = row && describeRows(tree.selection.targetsOf(row));
  const active = editor.activePath.value;
  const command = ({ label, run }: MenuItem) => ({ title: label, run, disabled: !connection.ready.value });
  function showActive() {
    if (active) tree.show(active);
    focusPane("files");
  }
  return [
    {
      title: "Go to file…",
      keys: "Mod+P",
      otherKeys: GO_TO_FILE_KEYS,
      run: () => openDialog(<QuickOpen services={tree.services} />),
    },
    ...[...createActions(tree, folderAt(row)), ...projectActions(tree)].map(command),
    ...(row ? rowActions(tree, row).flat() : []).map((item) =>
      command({ ...item, label: `${item.label.replace("…", "")}: ${what}` }),
    ),
    { title: "Show the open file in Files", disabled: !active, run: showActive },
    { title: "Collapse all folders", run: () => tree.collapseAll() },
  ];
}

/** Returns the loading, error or empty state to show instead of the tree, if any. */
function placeholder(tree: Tree) {
  const root = tree.listings.all.value.get("");
  if (root?.error) {
    const retry = () => tree.listings.refresh();
    return (
      <PanelError
        connection={tree.services.connection}
        title="Cannot list the files"
        error={root.error}
        retry={retry}
      />
    );
  }
  if (!root) return <Loading title="Listing the files…" />;
  if (tree.rows.length > 0) return undefined;
  return (
    <Message icon={FolderOpen} title="No files yet">
      <p>Drop files or folders here, or clone a repository in the terminal.</p>
      <button type="button" class="plain" onClick={() => tree.askName({ make: "file", folder: "" })}>
        Create a file
      </button>
    </Message>
  );
}

export function FilesPanel({ tree }: { tree: Tree }) {
  const ready = tree.services.connection.ready.value;
  const { target, handlers } = useDrops(tree);
  useCommands(() => commands(tree));

  function menu(event: MouseEvent) {
    if (event.defaultPrevented || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    openMenu(tree, undefined, event);
  }
  return (
    <section
      class="panel files"
      aria-label="Files"
      data-target={target === "" ? "" : undefined}
      {...handlers}
    >
      <div class="files-tools">
        {createActions(tree, folderAt(tree.selection.row()))
          .slice(0, 3)
          .map(({ label, icon, run }) => (
            <IconButton key={label} icon={icon} label={label} disabled={!ready} onClick={run} />
          ))}
        <span class="grow" />
        <IconButton icon={CopyMinus} label="Collapse all folders" onClick={() => tree.collapseAll()} />
        <IconButton
          icon={Ellipsis}
          label="Actions for the project"
          aria-haspopup="menu"
          disabled={!ready}
          onClick={(event) => openMenu(tree, undefined, event.currentTarget)}
        />
      </div>
      {!ready && <OfflineNote>The files may have changed.</OfflineNote>}
      {/* biome-ignore lint/a11y/noStaticElementInteractions: a button above opens the same menu. */}
      <div class="panel" onContextMenu={menu}>
        {placeholder(tree) ?? <FileTree tree={tree} target={target} />}
      </div>
      {tree.uploads.list.value.map((upload) => (
        <UploadStatus key={upload} uploads={tree.uploads} upload={upload} />
      ))}
    </section>
  );
}
