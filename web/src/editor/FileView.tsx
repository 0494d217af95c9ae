import { Binary, FileQuestionMark, FileX, Folder, type LucideIcon, Weight } from "lucide-preact";
import { useMemo } from "preact/hooks";
import { PanelError } from "../files/PanelError";
import { nameOf, printable } from "../files/paths";
import { MaxEditable } from "../protocol.gen";
import { Loading, Message } from "../ui/Message";
import { formatBytes } from "../ui/size";
import { imageType, type OnDisk, SVG } from "./disk";
import type { Editor } from "./editor";
import { FileNotices } from "./FileNotices";
import { ImageView } from "./ImageView";
import type { FileTab } from "./tab";
import type { Buffer } from "./text/buffer";
import { WithCodeMirror } from "./WithCodeMirror";

const PLACEHOLDERS: Record<Exclude<OnDisk["kind"], "text" | "image">, [LucideIcon, string, string]> = {
  binary: [Binary, "This file is not text", "Editing it here would damage it."],
  large: [
    Weight,
    "This file is too large to open",
    `The editor takes text up to ${formatBytes(MaxEditable)}.`,
  ],
  folder: [Folder, "This is a folder", "Open it in Files."],
  other: [
    FileQuestionMark,
    "This is not a regular file",
    "It is a pipe (FIFO), a socket, a device, or a link that leads to no file in the project.",
  ],
  gone: [FileX, "This file does not exist", "It was deleted or moved. It will open here if it comes back."],
};

function SvgPreview({ buffer, name, download }: { buffer: Buffer; name: string; download(): void }) {
  const { doc } = buffer.state.value;
  const blob = useMemo(() => new Blob([doc.toString()], { type: SVG }), [doc]);
  return <ImageView blob={blob} name={name} download={download} />;
}

/** The content of a file's tab. */
export function FileView({ editor, tab }: { editor: Editor; tab: FileTab }) {
  const [path, disk, buffer, error] = [tab.path.value, tab.disk.value, tab.buffer.value, tab.readError.value];
  const name = printable(nameOf(path));
  const download = () => editor.services.files.download(path);

  if (buffer) {
    const merge = buffer.merge.value;
    return (
      <>
        <FileNotices editor={editor} tab={tab} buffer={buffer} />
        {imageType(path) === SVG && !tab.asText.value && !merge ? (
          <SvgPreview buffer={buffer} name={name} download={download} />
        ) : (
          <WithCodeMirror>
            {({ MergePanes, TextView }) =>
              merge ? (
                <MergePanes buffer={buffer} merge={merge} />
              ) : (
                <TextView editor={editor} buffer={buffer} />
              )
            }
          </WithCodeMirror>
        )}
      </>
    );
  }
  if (error && !disk)
    return (
      <PanelError
        connection={editor.services.connection}
        title={`Cannot open ${name}`}
        error={error}
        retry={() => tab.refresh()}
      />
    );
  if (!disk || disk.kind === "text") return <Loading title={`Opening ${name}…`} />;
  if (disk.kind === "image") return <ImageView blob={disk.blob} name={name} download={download} />;
  const [icon, title, text] = PLACEHOLDERS[disk.kind];
  return (
    <Message icon={icon} title={title}>
      <p>{text}</p>
      {disk.info?.kind === "file" && (
        <button type="button" class="primary" onClick={download}>
          Download ({formatBytes(disk.info.size)})
        </button>
      )}
    </Message>
  );
}
