import { Ellipsis, File, FileQuestionMark, Folder, Link2, LoaderCircle } from "lucide-preact";
import { MAC } from "../commands/commands";
import { IconButton } from "../ui/IconButton";
import { openMenu, rowActions } from "./actions";
import { draggable } from "./drag";
import type { Entry } from "./entries";
import { NameField } from "./NameField";
import { printable, within } from "./paths";
import { DRAFT, folderAt, type Row } from "./rows";
import { TreeView } from "./TreeView";
import type { Tree } from "./tree";

function describe({ kind, link, ignored }: Entry): string {
  const odd = link ? "broken, or outside the project" : "not a regular file";
  const facts = [link && `link to ${printable(link)}`, kind === "other" && odd, ignored && "ignored by git"];
  return facts.filter(Boolean).join(", ");
}

/** The project's files. `target` is the folder that something is being dragged over. */
export function FileTree({ tree, target }: { tree: Tree; target?: string }) {
  const { selection } = tree;
  const naming = tree.naming.value;
  const listings = tree.listings.all.value;
  const named = naming && ("rename" in naming ? naming.rename : DRAFT);

  function onKeyDown(event: KeyboardEvent, row: Row | undefined, element: HTMLElement) {
    const key = MAC && event.metaKey && event.key === "Backspace" ? "Delete" : event.key;
    const actions = row && key.length > 1 ? rowActions(tree, row).flat() : [];
    const action = actions.find(({ keys }) => keys === key);
    if (key === "ContextMenu" || (key === "F10" && event.shiftKey)) openMenu(tree, row, element);
    else if (key === "Escape") selection.set();
    else if (action) action.run();
    else return;
    event.preventDefault();
  }

  function attributes(row: Row) {
    const { key, entry } = row;
    const common = {
      "data-folder": folderAt(row),
      "data-target": target && within(target, key) ? "" : undefined,
    };
    if (key === named) return { ...common, "aria-label": printable(row.text) || "New" };
    if (!entry) return { ...common, title: printable(row.text) };
    const facts = describe(entry);
    return {
      ...common,
      ...draggable(tree, row),
      title: printable(key) + (facts && ` (${facts})`),
      "aria-label": printable(entry.name),
      "aria-description": facts || undefined,
      onContextMenu(event: MouseEvent) {
        event.preventDefault();
        openMenu(tree, row, event);
      },
    };
  }

  function content(row: Row) {
    const { key, entry, expanded } = row;
    const folderDraft = key === DRAFT && naming && "make" in naming && naming.make === "folder";
    const Icon = folderDraft ? Folder : entry?.kind === "other" ? FileQuestionMark : File;
    if (key !== named && !entry) return <span class="clip muted note">{printable(row.text)}</span>;
    return (
      <>
        {expanded === undefined && <Icon />}
        {naming && key === named ? (
          <NameField tree={tree} naming={naming} />
        ) : (
          <>
            <bdi class={entry?.ignored ? "name ignored" : "name"}>{printable(row.text)}</bdi>
            {entry?.link && <Link2 />}
            {expanded && !listings.has(key) && (
              <span class="delayed row">
                <LoaderCircle class="spin" />
              </span>
            )}
            <IconButton
              icon={Ellipsis}
              label="Actions"
              class="row-menu"
              tabIndex={-1}
              onMouseDown={(event) => event.preventDefault()}
              onClick={({ currentTarget }) => {
                currentTarget.closest<HTMLElement>("[role=tree]")?.focus();
                openMenu(tree, row, currentTarget);
              }}
            />
          </>
        )}
      </>
    );
  }

  return (
    <TreeView
      label="Project files"
      autofocus
      rows={tree.rows}
      cursor={selection.cursor.value}
      multiple={{ marked: selection.marked.value }}
      select={(row, extend) => selection.set(row?.key, extend)}
      expand={({ key }, expanded) => (expanded ? tree.expand(key) : tree.collapse(key))}
      open={({ key, entry }, focus) => entry && tree.services.editor.open(key, { focus })}
      onKey={onKeyDown}
      attributes={attributes}
    >
      {content}
    </TreeView>
  );
}
