import { X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { focusPane, isShown } from "../page/layout";
import { IconButton } from "../ui/IconButton";
import { asSentence } from "../ui/Message";
import { toast } from "../ui/toast";
import { count } from "./count";
import { NameList } from "./NameList";
import { join } from "./paths";
import type { Upload, Uploads } from "./uploads";

/**
 * A prompt about an upload. It is not modal, because an upload can end while the user types elsewhere, and
 * those keys must not answer it.
 */
function Question({
  title,
  lines,
  children,
}: {
  title: string;
  lines: string[];
  children: ComponentChildren;
}) {
  const ref = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const tree = ref.current?.closest("section")?.querySelector<HTMLElement>("[role=tree]");
    if (tree?.matches(":focus")) ref.current?.focus();
    if (!isShown("files")) toast({ text: title, action: { label: "Show", run: () => focusPane("files") } });
    return () => ref.current?.matches(":focus-within") && tree?.focus();
  }, []);
  return (
    <div ref={ref} class="upload" role="alertdialog" aria-label={title} tabIndex={-1}>
      <strong role="alert">{title}</strong>
      <NameList names={lines} />
      <div class="row">{children}</div>
    </div>
  );
}

export function UploadStatus({ uploads, upload }: { uploads: Uploads; upload: Upload }) {
  const progress = upload.progress.value;
  const { existing, failed, folder } = upload;
  if (progress) {
    const { done, total } = progress;
    return (
      <div class="upload">
        <div class="row">
          <span class="grow clip">
            {total ? `Uploading ${count(total, "file")}…` : "Preparing the upload…"}
          </span>
          {total > 0 && <span class="muted">{Math.floor((100 * done) / total)}%</span>}
          <IconButton icon={X} label="Cancel the upload" onClick={() => uploads.close(upload)} />
        </div>
        <progress aria-label="Upload" max={total || 1} value={done} />
      </div>
    );
  }
  if (existing.length > 0) {
    return (
      <Question
        key="taken"
        title={`Replace ${count(existing.length, "file that exists", "files that exist")}?`}
        lines={existing.map(({ path }) => join(folder, path))}
      >
        <button type="button" class="plain" onClick={() => uploads.answer(upload, false)}>
          Skip
        </button>
        <button type="button" class="primary danger" onClick={() => uploads.answer(upload, true)}>
          Replace
        </button>
      </Question>
    );
  }
  return (
    <Question
      key="failed"
      title={`${count(failed.length, "file was", "files were")} not uploaded`}
      lines={failed.map(({ source, error }) => `${source.path}: ${asSentence(error.message)}`)}
    >
      <button type="button" class="plain" onClick={() => uploads.close(upload)}>
        Dismiss
      </button>
      <button type="button" class="primary" onClick={() => uploads.retry(upload)}>
        Try again
      </button>
    </Question>
  );
}
