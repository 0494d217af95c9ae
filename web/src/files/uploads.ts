import { signal } from "@preact/signals";
import { ApiError } from "../api/http";
import { reveal } from "../page/layout";
import { MaxUpload } from "../protocol.gen";
import { toast, toastError } from "../ui/toast";
import type { Expected, FilesApi } from "./api";
import { count } from "./count";
import { join, printable } from "./paths";
import { put } from "./put";
import { MAX_SOURCES, type Source } from "./sources";

const MAX_CONCURRENT = 3;
/**
 * Before a larger file is sent, the page checks that its name is free, to avoid an upload that would be
 * refused.
 */
const CHECK_FIRST_BYTES = 256 << 10;
/** After one of these errors, the remaining files would fail too. */
const FATAL: ApiError["code"][] = [
  "unreachable",
  "unauthenticated",
  "not_running",
  "restart_needed",
  "disk_full",
];

/** The files of one drop, or of one use of the file picker. */
export class Upload {
  /** Set while the upload runs. `done` counts finished files, plus fractions of the files in flight. */
  readonly progress = signal<{ done: number; total: number } | undefined>({ done: 0, total: 0 });
  /** The files that already exist in the project. They wait for the user to replace or skip them. */
  existing: Source[] = [];
  failed: { source: Source; error: ApiError }[] = [];
  sent = 0;

  private readonly control = new AbortController();
  readonly cancelled = this.control.signal;

  constructor(
    private readonly files: FilesApi,
    readonly folder: string,
  ) {}

  cancel(): void {
    this.control.abort();
  }

  async send(sources: Source[], expected: Expected): Promise<void> {
    const total = sources.length;
    let [next, done] = [0, 0];
    let fatal: ApiError | undefined;
    const work = async () => {
      for (let source = sources[next++]; source && !this.cancelled.aborted; source = sources[next++]) {
        let counted = 0;
        const advance = (part: number) => {
          done += part - counted;
          counted = part;
          this.progress.value = { done, total };
        };
        const error = fatal ?? (await this.attempt(source, expected, advance));
        if (!error) this.sent += source.file ? 1 : 0;
        else if (error.code !== "exists" || expected !== "absent") this.failed.push({ source, error });
        else if (source.file) this.existing.push(source);
        if (error && FATAL.includes(error.code)) fatal = error;
        advance(1);
      }
    };
    this.progress.value = { done, total };
    await Promise.all(Array.from({ length: MAX_CONCURRENT }, work));
  }

  /** Sends one file, retrying while the server rate-limits it. */
  private async attempt(source: Source, expected: Expected, advance: (part: number) => void) {
    while (true) {
      const error = await this.transfer(source, expected, advance).catch(ApiError.from);
      if (error?.code !== "rate_limited" || this.cancelled.aborted) return error;
      await new Promise((done) => setTimeout(done, Math.max(error.retryAfterMs, 500)));
    }
  }

  private async transfer(source: Source, expected: Expected, advance: (part: number) => void) {
    const path = join(this.folder, source.path);
    const file = await source.file?.();
    if (!file) return void (await this.files.makeFolder(path));
    if (file.size > MaxUpload)
      throw new ApiError("too_large", `A file can be at most ${MaxUpload / 2 ** 30} GiB.`);
    if (
      expected === "absent" &&
      file.size > CHECK_FIRST_BYTES &&
      (await this.files.stat(path).catch(() => false))
    )
      throw new ApiError("exists", "The name is taken.");
    const progress = (bytes: number) => advance(Math.min(bytes / (file.size || 1), 0.99));
    return void (await put(this.files, path, file, { expected, abortOn: this.cancelled, progress }));
  }
}

/**
 * The uploads that are running or queued, or that have a prompt or an error to show. They run one at a time.
 */
export class Uploads {
  readonly list = signal<readonly Upload[]>([]);

  private queue: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly files: FilesApi,
    private readonly changed: (folder: string) => void,
  ) {
    addEventListener("beforeunload", this.warnBeforeUnload);
  }

  add(folder: string, gather: (until: AbortSignal) => Promise<Source[]>): void {
    const upload = new Upload(this.files, folder);
    this.list.value = [...this.list.peek(), upload];
    reveal("files");
    this.run(upload, async () => {
      const sources = await gather(upload.cancelled);
      if (sources.length > MAX_SOURCES)
        throw new Error(
          `One upload can hold at most ${count(MAX_SOURCES, "file")}. Upload an archive instead.`,
        );
      await upload.send(sources, "absent");
    });
  }

  /** Replaces or skips the files that already exist. */
  answer(upload: Upload, replace: boolean): void {
    const existing = upload.existing.splice(0);
    this.run(upload, () => upload.send(replace ? existing : [], "anything"));
  }

  /** Retries the files that failed. It asks again before replacing any file. */
  retry(upload: Upload): void {
    const sources = upload.failed.splice(0).map(({ source }) => source);
    this.run(upload, () => upload.send(sources, "absent"));
  }

  /** Ends an upload. The files that have arrived stay. */
  close(upload: Upload): void {
    if (upload.cancelled.aborted) return;
    upload.cancel();
    this.list.value = this.list.peek().filter((other) => other !== upload);
    const where = upload.folder ? ` to ${printable(upload.folder)}` : "";
    if (upload.sent > 0) toast({ text: `Uploaded ${count(upload.sent, "file")}${where}.` });
  }

  dispose(): void {
    removeEventListener("beforeunload", this.warnBeforeUnload);
    if (this.list.peek().length > 0) toast({ text: "An upload was left unfinished.", problem: true });
    for (const upload of this.list.peek()) upload.cancel();
  }

  private run(upload: Upload, task: () => Promise<void>): void {
    upload.progress.value = { done: 0, total: 0 };
    this.queue = this.queue.then(async () => {
      await task().catch((cause) => toastError(ApiError.from(cause)));
      upload.progress.value = undefined;
      this.changed(upload.folder);
      if (upload.existing.length + upload.failed.length === 0) this.close(upload);
    });
  }

  private readonly warnBeforeUnload = (event: Event) => {
    if (this.list.peek().some((upload) => upload.progress.peek())) event.preventDefault();
  };
}
