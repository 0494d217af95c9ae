import { type Command, MAC, showKeys } from "../commands/commands";
import { close, goToLine, revert, save } from "./actions";
import type { Editor } from "./editor";
import { wordWrap } from "./settings";

export function editorCommands(editor: Editor): Command[] {
  const [tabs, active, file] = [editor.tabs.value, editor.active.value, editor.activeFile.value];
  const buffer = file?.buffer.value;
  const dirty = editor.files.value.filter((tab) => tab.dirty.value);
  const others = tabs.filter((tab) => tab !== active);
  const step = (by: number) => () => {
    const next = active && tabs.at((tabs.indexOf(active) + by) % tabs.length);
    if (next) editor.select(next);
  };
  /** Brings the text into view before acting on it. */
  const inText = (act: () => void) => () => {
    if (!file) return;
    file.asText.value = true;
    editor.select(file, false);
    requestAnimationFrame(act);
  };
  const find = (field: "find" | "replace") => inText(() => buffer?.find(field));
  const history = (way: "undo" | "redo") =>
    inText(() => {
      buffer?.view?.focus();
      buffer?.step(way);
    });
  const readOnly = !buffer || buffer.readOnly.value;
  return [
    { title: "Save", keys: "Mod+S", disabled: !buffer, run: () => file && save(editor, [file]) },
    { title: "Save all", keys: "Mod+Shift+S", disabled: dirty.length === 0, run: () => save(editor, dirty) },
    {
      title: "Discard unsaved changes",
      disabled: !file?.dirty.value,
      run: () => file && revert(editor, file),
    },
    { title: "Undo", hint: showKeys("Mod+Z"), disabled: readOnly, run: history("undo") },
    {
      title: "Redo",
      hint: showKeys(MAC ? "Mod+Shift+Z" : "Mod+Y"),
      disabled: readOnly,
      run: history("redo"),
    },
    { title: "Find in file", hint: showKeys("Mod+F"), disabled: !buffer, run: find("find") },
    { title: "Replace in file", disabled: readOnly, run: find("replace") },
    {
      title: "Go to line",
      // On a Mac, Command+G finds the next match.
      keys: MAC ? undefined : "Mod+G",
      disabled: !buffer,
      run: () => file && goToLine(editor, file),
    },
    {
      title: `Turn word wrap ${wordWrap.value ? "off" : "on"}`,
      run: () => {
        wordWrap.value = !wordWrap.value;
      },
    },
    { title: "Next editor tab", disabled: others.length === 0, run: step(1) },
    { title: "Previous editor tab", disabled: others.length === 0, run: step(-1) },
    { title: "Close editor tab", disabled: !active, run: () => active && close(editor, [active]) },
    { title: "Close other editor tabs", disabled: others.length === 0, run: () => close(editor, others) },
    { title: "Close all editor tabs", disabled: !active, run: () => close(editor, tabs) },
  ];
}
