import { FileText, type LucideIcon, Minus, Plus, Undo2 } from "lucide-preact";
import { useMemo, useState } from "preact/hooks";
import { nameOf, parentOf, printable } from "../files/paths";
import { type TreeRow, TreeView } from "../files/TreeView";
import type { GitChange, GitStatus } from "../protocol.gen";
import { openDialog } from "../ui/Dialog";
import { IconButton } from "../ui/IconButton";
import { canOpen, showDiff } from "./ChangeDiff";
import { AREAS, type Area, type Changes } from "./changes";
import { DiscardDialog } from "./dialogs";
import { describe, KINDS } from "./labels";
import { toggleStaged } from "./staging";

const TITLES: Record<Area, string> = { conflicts: "Conflicts", staged: "Staged", unstaged: "Not staged" };

/** A change, or the heading of an area. */
interface Row extends TreeRow {
  area: Area;
  change?: GitChange;
}

interface Action {
  label: string;
  icon: LucideIcon;
  /** Values of KeyboardEvent.key, in lower case. */
  keys: string[];
  run(): void;
}

function flatten(status: GitStatus, closed: readonly Area[]): Row[] {
  const areas = AREAS.filter((area) => status[area].total > 0);
  return areas.flatMap((area, i) => {
    const expanded = !closed.includes(area);
    const list = (expanded && status[area].changes) || [];
    const rows = list.map((change, j) => ({
      key: `${area} ${change.path}`,
      text: nameOf(change.path),
      level: 2,
      position: j + 1,
      siblings: list.length,
      area,
      change,
    }));
    return [
      { key: area, text: "", level: 1, position: i + 1, siblings: areas.length, expanded, area },
      ...rows,
    ];
  });
}

export function askToDiscard(changes: Changes, seen = changes.list("unstaged")): void {
  openDialog(<DiscardDialog changes={changes} seen={seen} />);
}

function actionsOf(changes: Changes, { area, change }: Row): Action[] {
  const all = change ? "" : " all";
  const verb = { conflicts: `Mark${all} as resolved`, staged: `Unstage${all}`, unstaged: `Stage${all}` }[
    area
  ];
  const offered: (Action | false | undefined)[] = [
    change &&
      canOpen(change) && {
        label: "Open the file",
        icon: FileText,
        keys: ["o"],
        run: () => changes.services.editor.open(change.path),
      },
    area === "unstaged" && {
      label: `Discard${all}`,
      icon: Undo2,
      keys: ["delete", "backspace"],
      run: () => askToDiscard(changes, change && [change]),
    },
    {
      label: verb,
      icon: area === "staged" ? Minus : Plus,
      keys: [" "],
      run: () => toggleStaged(changes, area, change),
    },
  ];
  return offered.filter((action) => !!action);
}

export function ChangeList({ changes, status }: { changes: Changes; status: GitStatus }) {
  const [closed, setClosed] = useState<readonly Area[]>([]);
  const [cursor, setCursor] = useState<string>();
  const rows = useMemo(() => flatten(status, closed), [status, closed]);

  function countLabel(area: Area): string {
    const { total, changes: listed = [] } = status[area];
    return (
      (listed.length < total ? `${listed.length.toLocaleString("en")} of ` : "") + total.toLocaleString("en")
    );
  }
  function label({ area, change }: Row): string {
    return change ? `${printable(change.path)}, ${describe(change)}` : `${TITLES[area]}, ${countLabel(area)}`;
  }
  function onKey(event: KeyboardEvent, row?: Row) {
    if (!row || event.ctrlKey || event.metaKey || event.altKey) return;
    const action = actionsOf(changes, row).find(({ keys }) => keys.includes(event.key.toLowerCase()));
    if (action) event.preventDefault();
    if (!event.repeat) action?.run();
  }
  function content(row: Row) {
    const { area, change } = row;
    return (
      <>
        {change ? (
          <bdi class="name">{printable(row.text)}</bdi>
        ) : (
          <strong class="name">{TITLES[area]}</strong>
        )}
        <bdi class="clip grow muted">{change && printable(parentOf(change.path))}</bdi>
        <span class="row-actions">
          {actionsOf(changes, row).map(({ label, icon, run }) => (
            <IconButton
              key={label}
              icon={icon}
              label={label}
              tabIndex={-1}
              onMouseDown={(event) => event.preventDefault()}
              // Ignore the second click of a double click: another row has moved under the pointer by then.
              onClick={(event) => event.detail < 2 && run()}
            />
          ))}
        </span>
        <span class={`mark ${change?.kind ?? "muted"}`}>
          {change ? KINDS[change.kind].letter : countLabel(area)}
        </span>
      </>
    );
  }
  return (
    <TreeView
      label="Changed files"
      autofocus
      rows={rows}
      cursor={cursor}
      select={(row) => setCursor(row?.key)}
      expand={({ area }, expanded) =>
        setClosed(expanded ? closed.filter((a) => a !== area) : [...closed, area])
      }
      open={({ area, change }) => change && showDiff(changes, area, change.path)}
      onKey={onKey}
      attributes={(row) => ({ "aria-label": label(row), title: label(row) })}
    >
      {content}
    </TreeView>
  );
}
