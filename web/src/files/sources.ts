import { join } from "./paths";

/** The most files and folders in one upload. */
export const MAX_SOURCES = 100_000;

/**
 * A local file to upload, with its path relative to the destination. If `file` is undefined, it is an empty
 * folder.
 */
export interface Source {
  path: string;
  file?: () => Promise<File>;
}

export const carriesFiles = (event: DragEvent) => event.dataTransfer?.types.includes("Files") ?? false;

/** Keeps the browser from navigating to a file that is dropped outside any drop target. */
export function blockUnhandledDrops(): void {
  for (const type of ["dragover", "drop"] as const) {
    addEventListener(type, (event) => {
      if (event.defaultPrevented || !event.dataTransfer || !carriesFiles(event)) return;
      event.preventDefault();
      event.dataTransfer.dropEffect = "none";
    });
  }
}

const plain = (file: File): Source => ({
  path: file.webkitRelativePath || file.name,
  file: async () => file,
});

/** Asks for files, or for a whole folder, with the browser's own dialog. */
export function pickFiles(folder: boolean, chosen: (sources: Source[]) => void): void {
  const input = document.createElement("input");
  Object.assign(input, { type: "file", multiple: true, webkitdirectory: folder });
  input.onchange = () => chosen([...(input.files ?? [])].map(plain));
  input.click();
}

const isFolder = (entry: FileSystemEntry): entry is FileSystemDirectoryEntry => entry.isDirectory;

async function walk(entry: FileSystemEntry, folder: string, found: Source[], abortOn: AbortSignal) {
  const path = join(folder, entry.name);
  if (!isFolder(entry)) {
    found.push({
      path,
      file: () => new Promise((...settle) => (entry as FileSystemFileEntry).file(...settle)),
    });
    return;
  }
  const [reader, before] = [entry.createReader(), found.length];
  // Each call gives only some of the entries.
  while (found.length <= MAX_SOURCES && !abortOn.aborted) {
    const some = await new Promise<FileSystemEntry[]>((...settle) => reader.readEntries(...settle));
    if (some.length === 0) break;
    for (const child of some) await walk(child, path, found, abortOn);
  }
  if (found.length === before) found.push({ path });
}

/**
 * Captures the dropped items, which is possible only during the event. It returns a function that lists their
 * files recursively.
 */
export function captureDrop(data: DataTransfer): (abortOn: AbortSignal) => Promise<Source[]> {
  const items = [...data.items].map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  return async (abortOn) => {
    const found: Source[] = [];
    for (const { entry, file } of items) {
      if (entry?.isDirectory) await walk(entry, "", found, abortOn);
      else if (file) found.push(plain(file));
    }
    return found;
  };
}
