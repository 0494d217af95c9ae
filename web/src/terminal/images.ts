import { ApiError } from "../api/http";
import type { FilesApi } from "../files/api";
import { absolute } from "../files/paths";
import { carriesFiles } from "../files/sources";
import { asSentence } from "../ui/Message";
import { toast } from "../ui/toast";

const FOLDER = ".carrel/pastes";
const MAX_IMAGE = 50 << 20;
const MAX_IMAGES = 20;
const SLOW_AFTER_MS = 700;

const isImage = ({ type }: Blob) => type.startsWith("image/");

/** Generates a file name that needs no quoting in a shell. It uses nothing from the image's own name. */
function nameFor({ type }: Blob): string {
  const time = new Date().toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-");
  const extension = /^image\/(?:x-)?([a-z0-9]{1,8})/.exec(type)?.[1] ?? "img";
  return `${time}-${Math.random().toString(36).slice(2, 8)}.${extension}`;
}

async function store(files: FilesApi, images: Blob[]): Promise<string[]> {
  if (images.length > MAX_IMAGES) throw new Error(`At most ${MAX_IMAGES} can be pasted at once.`);
  if (images.some(({ size }) => size > MAX_IMAGE)) throw new Error(`It is over ${MAX_IMAGE >> 20} MiB.`);
  await files.write(`${FOLDER}/.gitignore`, new Blob(["*\n"]), "absent").catch((cause) => {
    if (ApiError.from(cause).code !== "exists") throw cause;
  });
  const paths = [];
  for (const image of images) {
    const path = `${FOLDER}/${nameFor(image)}`;
    await files.write(path, image, "absent");
    paths.push(absolute(path));
  }
  return paths;
}

/** Ctrl+Shift+V is the browser's "paste as plain text", whose event leaves an image out. */
async function readImages(): Promise<Blob[]> {
  const items = await navigator.clipboard.read();
  const images = items.flatMap((item) =>
    item.types
      .filter((type) => type.startsWith("image/"))
      .slice(0, 1)
      .map((type) => item.getType(type)),
  );
  return Promise.all(images);
}

/** Uploads the images that are pasted into a terminal or dropped on it, and calls `type` with their paths. */
export function acceptImages(host: HTMLElement, files: FilesApi, type: (text: string) => void): void {
  async function upload(images: Blob[]) {
    if (images.length === 0) return;
    const slow = setTimeout(() => toast({ text: "Uploading the image…" }), SLOW_AFTER_MS);
    try {
      const paths = await store(files, images);
      if (host.isConnected) type(paths.join(" "));
    } catch (cause) {
      toast({ text: `The image was not pasted. ${asSentence(ApiError.from(cause).message)}`, problem: true });
    } finally {
      clearTimeout(slow);
    }
  }

  function pasted(event: ClipboardEvent) {
    const text = event.clipboardData?.getData("text/plain") ?? "";
    const images = [...(event.clipboardData?.files ?? [])].filter(isImage);
    // Prefer text, since a spreadsheet copies a picture along with its text. The exception is a file manager,
    // whose text is only the file's name.
    if (text && !images.some(({ name }) => text.trim().endsWith(name))) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    if (images.length > 0) return void upload(images);
    readImages().then(upload, () =>
      toast({ text: "The clipboard has no text. To paste an image, press Shift+Insert, or drop it here." }),
    );
  }

  host.addEventListener("paste", pasted, { capture: true });
  host.addEventListener("dragover", (event) => carriesFiles(event) && event.preventDefault());
  host.addEventListener("drop", (event) => {
    if (!carriesFiles(event)) return;
    event.preventDefault();
    const all = [...(event.dataTransfer?.files ?? [])];
    if (!all.every(isImage))
      toast({ text: "A terminal takes only images. Drop other files on the Files panel." });
    host.querySelector("textarea")?.focus();
    void upload(all.filter(isImage));
  });
}
