import { useState } from "preact/hooks";
import { nameOf, printable } from "../files/paths";
import { closeDialog, Dialog, openDialog } from "../ui/Dialog";
import { TextField } from "../ui/TextField";
import { toast } from "../ui/toast";
import type { Editor, Tab } from "./editor";
import { FileTab } from "./tab";

const nameIn = (tab: FileTab) => printable(nameOf(tab.path.peek()));

/**
 * Saves tabs, and selects the first that could not be saved. A merge with conflicts is saved only by its
 * "Save merged" button.
 */
export async function save(editor: Editor, tabs: FileTab[]): Promise<boolean> {
  const hasConflicts = (tab: FileTab) => !!tab.buffer.peek()?.conflicts.peek();
  if (tabs.some(hasConflicts)) toast({ text: "Look at the marked places, then choose “Save merged”." });
  const saved = await Promise.all(tabs.map((tab) => !hasConflicts(tab) && tab.save()));
  const failed = tabs[saved.indexOf(false)];
  if (failed) editor.select(failed);
  return !failed;
}

function CloseDialog({ editor, tabs, dirty }: { editor: Editor; tabs: readonly Tab[]; dirty: FileTab[] }) {
  function finish(closing: readonly Tab[]) {
    for (const tab of closing) editor.close(tab);
    editor.focus();
  }
  async function run() {
    closeDialog();
    // The user may have typed more during the save.
    if (await save(editor, dirty))
      finish(tabs.filter((tab) => !(tab instanceof FileTab && tab.dirty.peek())));
  }
  function discard() {
    closeDialog();
    finish(tabs);
  }
  return (
    <Dialog
      title="Save before closing?"
      action={{ label: "Save", run }}
      secondary={{ label: "Don't save", run: discard }}
    >
      <p>
        {dirty.map(nameIn).join(", ")} {dirty.length === 1 ? "has" : "have"} unsaved changes.
      </p>
    </Dialog>
  );
}

/** Closes tabs, asking first if any has unsaved text. */
export function close(editor: Editor, tabs: readonly Tab[]): void {
  const dirty = tabs.filter((tab) => tab instanceof FileTab).filter((tab) => tab.dirty.peek());
  if (dirty.length > 0) {
    openDialog(<CloseDialog editor={editor} tabs={tabs} dirty={dirty} />);
    return;
  }
  const focused = document.activeElement?.closest("#pane-editor");
  for (const tab of tabs) editor.close(tab);
  if (focused) editor.focus();
}

/** Asks for confirmation of a destructive action. */
export function confirm(title: string, text: string, label: string, act: () => void): void {
  function run() {
    closeDialog();
    act();
  }
  openDialog(
    <Dialog title={title} action={{ label, run, danger: true }}>
      <p>{text}</p>
    </Dialog>,
  );
}

export function revert(editor: Editor, tab: FileTab): void {
  confirm("Discard your changes?", `${nameIn(tab)} goes back to what is on disk.`, "Discard", () => {
    tab.revert();
    editor.focus();
  });
}

/** Downloads the editor's text as a file, for when it cannot be saved. */
export function downloadText(tab: FileTab): void {
  const raw = tab.buffer.peek()?.draft().raw ?? "";
  // This type keeps the browser from rendering it as a page.
  const href = URL.createObjectURL(new Blob([raw], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: nameOf(tab.path.peek()) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function LineDialog({ editor, tab }: { editor: Editor; tab: FileTab }) {
  const [text, setText] = useState("");
  const buffer = tab.buffer.value;
  const [, line, column = "1"] = text.match(/^\s*(\d+)\s*(?:[:,]\s*(\d+)?\s*)?$/) ?? [];
  function run() {
    closeDialog();
    tab.asText.value = true;
    buffer?.goTo({ line: Number(line), column: Number(column) - 1 });
    editor.select(tab);
  }
  return (
    <Dialog title="Go to line" action={{ label: "Go", run, disabled: !line }}>
      <TextField
        label={`Line (1 to ${buffer?.state.value.doc.lines}), or line:column`}
        maxLength={20}
        value={text}
        set={setText}
      />
    </Dialog>
  );
}

export function goToLine(editor: Editor, tab: FileTab): void {
  openDialog(<LineDialog editor={editor} tab={tab} />);
}
