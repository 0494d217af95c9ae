import { GitMerge, Lock, type LucideIcon, TriangleAlert } from "lucide-preact";
import type { ApiError } from "../api/http";
import { asSentence } from "../ui/Message";
import { confirm, downloadText, revert } from "./actions";
import { UTF8 } from "./decode";
import type { Editor } from "./editor";
import type { FileTab } from "./tab";
import type { Buffer, Merge } from "./text/buffer";

interface Notice {
  text: string;
  /** A notice with an icon is informational. A notice without one is a warning. */
  icon?: LucideIcon;
  actions: Record<string, () => unknown>;
}

interface Props {
  editor: Editor;
  tab: FileTab;
  buffer: Buffer;
}

function mergeNotice({ tab, buffer }: Props, { theirs, again }: Merge): Notice {
  const [disk, conflicts] = [tab.disk.value, buffer.conflicts.value];
  const cancel = { "Not now": () => buffer.endMerge() };
  if (disk?.kind === "text" && disk.encoding === UTF8 && disk.version !== theirs.version)
    return {
      text: "The file has changed on disk again.",
      actions: { "Merge again": () => tab.merge(), ...cancel },
    };
  const places = conflicts === 1 ? "1 marked place" : `${conflicts} marked places`;
  const save = { "Save merged": () => tab.save() };
  if (buffer.undone.value && conflicts > 0)
    return {
      text: `Not saved yet: undo removed a change made on disk. In ${places} your lines are kept unless you take the lines on disk.`,
      actions: { ...save, ...cancel },
    };
  const why = `Not saved yet: the file changed on disk${again ? " again" : ""}.`;
  if (conflicts > 0)
    return {
      text: `${why} In ${places} the same lines changed here and on disk. Yours are kept unless you take the lines on disk or keep both.`,
      actions: { "Keep both": () => buffer.keepBoth(), ...save, ...cancel },
    };
  return {
    icon: GitMerge,
    text: `${why} Its changes and yours are combined on the right.`,
    actions: { ...save, ...cancel },
  };
}

function diskNotice(props: Props): Notice | undefined {
  const { editor, tab, buffer } = props;
  const [disk, merge, { encoding }] = [tab.disk.value, buffer.merge.value, buffer.base.value];
  const editable = encoding === UTF8;
  if (disk?.kind === "gone")
    return {
      text: "The file was deleted or moved on disk.",
      actions: editable ? { "Save it again": () => tab.save() } : {},
    };
  if (merge) return mergeNotice(props, merge);
  if (disk && tab.stale.value) {
    const discard = { "Discard mine": () => revert(editor, tab) };
    if (disk.kind === "text" && disk.encoding === UTF8)
      return {
        text: "The file changed on disk while you edited it.",
        actions: { Merge: () => tab.merge(), ...discard },
      };
    const { version } = disk;
    const replace = version && {
      "Replace it": () =>
        confirm("Replace the file on disk?", "Its current content will be lost.", "Replace", () =>
          tab.save({ version }),
        ),
    };
    return {
      text: "What is on disk now is not text that can be merged with yours.",
      actions: { ...replace, "Download my text": () => downloadText(tab), ...discard },
    };
  }
  if (buffer.undone.value)
    return {
      text: "Undo removed a change that was made on disk. Saving removes it from the file.",
      actions: { Compare: () => tab.merge() },
    };
  if (!editable)
    return {
      icon: Lock,
      text: `Read-only: this file is not valid UTF-8. It is shown as ${encoding}.`,
      actions: { Download: () => editor.services.files.download(tab.path.value) },
    };
  if (buffer.readOnly.value)
    return { icon: Lock, text: "Read-only: the file's permissions do not allow writing.", actions: {} };
  return undefined;
}

function saveNotice(tab: FileTab, error: ApiError): Notice {
  // The notice stays after the connection is back, so it omits the usual advice to check the server.
  const why = error.code === "unreachable" ? "The server did not answer." : asSentence(error.message);
  return {
    text: `Not saved. ${why} Your text is still here.`,
    actions: { "Try again": () => tab.save(), "Download my text": () => downloadText(tab) },
  };
}

/** The notices above a file's text, such as a failed save or a change on disk, with their actions. */
export function FileNotices(props: Props) {
  const { editor, tab } = props;
  const [saveError, readError] = [tab.saveError.value, tab.readError.value];
  const storage = editor.drafts.failure.value;
  const notices: Record<string, Notice | false | undefined> = {
    save: saveError && (tab.dirty.value || tab.stale.value) && saveNotice(tab, saveError),
    read: readError &&
      !saveError &&
      editor.services.connection.ready.value && {
        text: `This may be out of date. ${asSentence(readError.message)}`,
        actions: { "Try again": () => tab.refresh() },
      },
    disk: diskNotice(props),
    storage: storage !== undefined &&
      tab.dirty.value && { text: `Unsaved text will not survive a reload. ${storage}`, actions: {} },
  };
  return Object.entries(notices).map(([key, notice]) => {
    if (!notice) return null;
    const Icon = notice.icon ?? TriangleAlert;
    return (
      <div key={key} class={notice.icon ? "editor-notice" : "editor-notice urgent"} role="alert">
        <Icon />
        <p>{notice.text}</p>
        <div class="row">
          {Object.entries(notice.actions).map(([label, run]) => (
            <button
              key={label}
              type="button"
              class="plain"
              onClick={() => {
                // The button is about to be removed, which would lose the focus.
                editor.focus();
                run();
              }}
            >
              {label}
            </button>
          ))}
        </div>
      </div>
    );
  });
}
