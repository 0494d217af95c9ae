import { useState } from "preact/hooks";
import type { EditorServices } from "../editor/services";
import type { Found } from "../protocol.gen";
import { asSentence } from "../ui/Message";
import { Picker } from "../ui/Picker";
import type { FilesApi } from "./api";
import { useLatestRequest } from "./latest";
import { parseLocation } from "./location";
import { nameOf, parentOf, printable } from "./paths";

const DEBOUNCE_MS = 40;

/** Finds files by name. A full path finds its file even if git ignores it, as it usually does .env. */
async function find(
  files: FilesApi,
  path: string,
  abortOn: AbortSignal,
): Promise<Found & { exact?: string }> {
  const [found, info] = await Promise.all([
    files.find(path, abortOn),
    path ? files.stat(path).catch(() => undefined) : undefined,
  ]);
  const plain = path.split("/").every((name) => !["", ".", ".."].includes(name));
  return { ...found, exact: plain && info?.kind === "file" ? path : undefined };
}

export function QuickOpen({ services: { files, editor } }: { services: EditorServices }) {
  const [query, setQuery] = useState("");
  const { path: wanted, at } = parseLocation(query);
  const {
    value: found,
    error,
    busy,
  } = useLatestRequest(wanted, DEBOUNCE_MS, (abortOn) => find(files, wanted, abortOn));

  const recent = editor.recent();
  const named = (path: string) => nameOf(path).toLowerCase().includes(wanted.toLowerCase());
  // The active file goes last among the recent files, so that Enter alone switches to the previous file.
  const first = wanted ? recent.filter(named) : [...recent.slice(1), ...recent.slice(0, 1)];
  const lineOnly = at && !wanted;
  const paths = lineOnly
    ? [editor.activePath.value]
    : [wanted ? found?.exact : undefined, ...first, ...(found?.paths ?? [])];
  const choices = [...new Set(paths)]
    .filter((path) => path !== undefined)
    .map((path) => ({
      key: path,
      label: printable(nameOf(path)) + (at ? `:${at.line}` : ""),
      detail: printable(parentOf(path)),
      keys: recent.includes(path) ? "recent" : undefined,
      run: () => editor.open(path, { at }),
    }));

  function note() {
    if (lineOnly) return choices.length === 0 ? "No file is open. Type a name before the line." : undefined;
    if (error) return asSentence(error.message);
    if (choices.length > 0) return wanted && found?.truncated ? "There may be more. Keep typing." : undefined;
    if (busy) return "Looking…";
    return wanted ? "No file matches. An ignored file needs its whole path." : "Type part of a file's name.";
  }
  return (
    <Picker
      title="Go to file"
      query={query}
      setQuery={setQuery}
      choices={choices}
      busy={busy && wanted !== ""}
    >
      {note()}
    </Picker>
  );
}
