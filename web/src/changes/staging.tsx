import { confirm, save } from "../editor/actions";
import { NameList } from "../files/NameList";
import { nameOf, printable } from "../files/paths";
import type { GitChange } from "../protocol.gen";
import { closeDialog, Dialog, openDialog } from "../ui/Dialog";
import { toastError } from "../ui/toast";
import type { Area, Changes } from "./changes";

/** The most conflicted files that are searched for conflict markers. */
const MAX_SEARCHED = 50;

/**
 * Offers to save unsaved text before calling `go`, because git reads only the disk. It considers the files in
 * `only`, or all files if that is undefined.
 */
export function offerToSave(
  { services: { editor } }: Changes,
  only: GitChange[] | undefined,
  go: () => unknown,
): void {
  const unsaved = editor.files
    .peek()
    .filter((tab) => tab.dirty.peek() && (only?.some(({ path }) => path === tab.path.peek()) ?? true));
  if (unsaved.length === 0) return void go();
  const answer = (saving: boolean) => async () => {
    closeDialog();
    if (!saving || (await save(editor, unsaved))) go();
  };
  openDialog(
    <Dialog
      title="Save first?"
      action={{ label: "Save", run: answer(true) }}
      secondary={{ label: "Use what is on disk", run: answer(false) }}
    >
      <p>Git does not see the unsaved text in:</p>
      <NameList names={unsaved.map((tab) => tab.path.peek())} />
    </Dialog>,
  );
}

async function findConflictMarkers(changes: Changes, conflicts: GitChange[]): Promise<GitChange | undefined> {
  for (const change of conflicts.slice(0, MAX_SEARCHED)) {
    const { after } = await changes.git.diff(change, false);
    if (/^<{7} /m.test(after.text ?? "")) return change;
  }
  return undefined;
}

/** Stages one change, or the whole area if no change is given. In the staged area it unstages instead. */
export function toggleStaged(changes: Changes, area: Area, change?: GitChange): void {
  const chosen = change ? [change] : changes.list(area);
  const paths = chosen.flatMap(({ path, from, kind }) =>
    from && kind === "renamed" ? [path, from] : [path],
  );
  // Staging "all" would also mark each conflict as resolved.
  const which = change || changes.list("conflicts").length > 0 ? { paths } : { all: true };
  const send = () =>
    changes.refreshAfter(changes.git[area === "staged" ? "unstage" : "stage"](which)).catch(toastError);
  async function resolve() {
    const marked = await findConflictMarkers(changes, chosen);
    if (!marked) return send();
    confirm(
      "Mark as resolved?",
      `${printable(nameOf(marked.path))} still has conflict markers.`,
      "Mark anyway",
      send,
    );
  }
  if (area === "staged") void send();
  else
    offerToSave(
      changes,
      which.all ? undefined : chosen,
      area === "conflicts" ? () => resolve().catch(toastError) : send,
    );
}
