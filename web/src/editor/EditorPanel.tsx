import { AREA } from "./area";
import "./editor.css";
import {
  Code,
  FileCode,
  FileImage,
  FileText,
  Redo2,
  Save,
  Search,
  TriangleAlert,
  Undo2,
  WrapText,
} from "lucide-preact";
import { Fragment } from "preact";
import { GO_TO_FILE_KEYS, showKeys, useCommands } from "../commands/commands";
import { printable } from "../files/paths";
import { IconButton } from "../ui/IconButton";
import { Message } from "../ui/Message";
import { type TabItem, TabStrip } from "../ui/TabStrip";
import { close, save } from "./actions";
import { editorCommands } from "./commands";
import { imageType, SVG } from "./disk";
import type { Editor, Tab } from "./editor";
import { FileView } from "./FileView";
import { labels } from "./labels";
import { wordWrap } from "./settings";
import { FileTab } from "./tab";

const fileIcon = (path: string) => (imageType(path) ? FileImage : FileText);

function tabItems(editor: Editor): TabItem[] {
  const files = editor.files.value;
  const names = labels(files.map((tab) => tab.path.value));
  return editor.tabs.value.map((tab) => {
    if (!(tab instanceof FileTab)) return { key: tab.key, label: tab.title, icon: tab.icon };
    const path = tab.path.value;
    const warning = tab.saveError.value ? "not saved" : tab.stale.value && "changed on disk";
    return {
      key: tab.key,
      label: names[files.indexOf(tab)] ?? "",
      title: warning ? `${printable(path)} (${warning})` : printable(path),
      icon: warning ? TriangleAlert : fileIcon(path),
      unsaved: tab.dirty.value,
    };
  });
}

function Tools({ editor, tab }: { editor: Editor; tab: FileTab }) {
  const buffer = tab.buffer.value;
  if (!buffer) return null;
  const svg = imageType(tab.path.value) === SVG;
  const toggle = (choice: { value: boolean }) => ({
    "aria-pressed": choice.value,
    onClick: () => {
      choice.value = !choice.value;
    },
  });
  const history = (way: "undo" | "redo", possible: boolean) => ({
    class: "editor-history",
    disabled: !possible,
    // Keep the focus in the text, so that a phone's keyboard stays open.
    onMouseDown: (event: MouseEvent) => event.preventDefault(),
    onClick: () => buffer.step(way),
  });
  return (
    <>
      {svg && <IconButton icon={Code} label="Edit as text" {...toggle(tab.asText)} />}
      {(!svg || tab.asText.value) && (
        <>
          <IconButton icon={Undo2} label="Undo" {...history("undo", buffer.canUndo.value)} />
          <IconButton icon={Redo2} label="Redo" {...history("redo", buffer.canRedo.value)} />
          <IconButton
            icon={Search}
            label="Find in file"
            keys={showKeys("Mod+F")}
            onClick={() => buffer.find("find")}
          />
          <IconButton icon={WrapText} label="Word wrap" {...toggle(wordWrap)} />
          <IconButton
            icon={Save}
            label="Save"
            keys={showKeys("Mod+S")}
            disabled={!tab.dirty.value}
            onMouseDown={(event) => event.preventDefault()}
            onClick={() => save(editor, [tab])}
          />
        </>
      )}
    </>
  );
}

/** Forwards the focus from the editor's area to the text inside it, if there is any. */
function forwardFocus({ target, currentTarget }: FocusEvent) {
  if (target !== currentTarget || !(target instanceof Element)) return;
  const first = (selector: string) => target.querySelector<HTMLElement>(selector);
  (first(".cm-merge-b .cm-content") ?? first(".cm-content"))?.focus({ preventScroll: true });
}

export function EditorPanel({ editor }: { editor: Editor }) {
  useCommands(() => editorCommands(editor));
  const [active, file, visible] = [editor.active.value, editor.activeFile.value, editor.visible.value];
  const withTab = (act: (tab: Tab) => void) => (key: string) =>
    editor.tabs.value.filter((tab) => tab.key === key).forEach(act);
  return (
    <section class="panel" aria-label="Editor">
      {active && (
        <div class="bar">
          <TabStrip
            label="Open files"
            controls={AREA}
            tabs={tabItems(editor)}
            active={active.key}
            select={withTab((tab) =>
              editor.select(tab, !document.activeElement?.matches("#pane-editor .tab")),
            )}
            focusContent={() => editor.focus()}
            close={withTab((tab) => close(editor, [tab]))}
          />
          <span class="grow" />
          {file && <Tools editor={editor} tab={file} />}
        </div>
      )}
      <div
        id={AREA}
        class="panel editor-area"
        {...(active && { role: "tabpanel", "aria-labelledby": `${AREA}-tab` })}
        tabIndex={-1}
        data-autofocus
        onFocusIn={forwardFocus}
        onKeyDownCapture={() => editor.noteTyping()}
      >
        {visible && (
          <Fragment key={visible.key}>
            {visible instanceof FileTab ? <FileView editor={editor} tab={visible} /> : visible.content}
          </Fragment>
        )}
        {!active && (
          <Message icon={FileCode} title="No file is open">
            <p>
              Choose one in Files
              <span class="wide-only">, or press {showKeys(GO_TO_FILE_KEYS)} to find one by name</span>.
            </p>
          </Message>
        )}
      </div>
    </section>
  );
}
