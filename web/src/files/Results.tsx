import { useMemo, useState } from "preact/hooks";
import type { Editor } from "../editor/editor";
import type { Match } from "../protocol.gen";
import { count } from "./count";
import { nameOf, parentOf, printable } from "./paths";
import { type TreeRow, TreeView } from "./TreeView";

/** How many characters are shown before a match, so that the match is visible in a narrow panel. */
const CONTEXT_CHARS = 12;

interface Row extends TreeRow {
  path: string;
  /** All the file's matches in a file's row, or the single match in a match's row. */
  matches: Match[];
}

export function byFile(matches: Match[]): Map<string, Match[]> {
  const files = new Map<string, Match[]>();
  for (const match of matches) {
    const inFile = files.get(match.path) ?? [];
    inFile.push(match);
    files.set(match.path, inFile);
  }
  return files;
}

function flatten(files: Map<string, Match[]>, closed: ReadonlySet<string>): Row[] {
  return [...files].flatMap(([path, matches], i) => {
    const expanded = !closed.has(path);
    const file = { key: path, path, matches, text: nameOf(path), expanded };
    const lines = (expanded ? matches : []).map((match, j) => ({
      key: `${path}\0${j}`,
      path,
      matches: [match],
      text: "",
      level: 2,
      position: j + 1,
      siblings: matches.length,
    }));
    return [{ ...file, level: 1, position: i + 1, siblings: files.size }, ...lines];
  });
}

const code = (text: string) => printable(text.replaceAll("\t", " "));

function lead(before: string): string {
  const chars = [...before.trimStart()];
  return code((chars.length > CONTEXT_CHARS ? "…" : "") + chars.slice(-CONTEXT_CHARS).join(""));
}

function label({ level, path, matches }: Row): string {
  const [match] = matches;
  if (level === 1 || !match) return `${printable(path)}, ${count(matches.length, "match", "matches")}`;
  return `Line ${match.line}: ${code(match.before + match.text + match.after).trim()}`;
}

function content({ level, path, matches }: Row) {
  const [match] = matches;
  if (level === 2 && match) {
    return (
      <>
        <span class="name grow">
          {lead(match.before)}
          <mark>{code(match.text)}</mark>
          {code(match.after)}
        </span>
        <span class="result-count">{match.line}</span>
      </>
    );
  }
  return (
    <>
      <bdi class="name">{printable(nameOf(path))}</bdi>
      <bdi class="clip grow muted">{printable(parentOf(path))}</bdi>
      <span class="result-count">{matches.length}</span>
    </>
  );
}

/** The matches of one search, by file. `leave` is called on Escape, and on ArrowUp in the first row. */
export function Results({
  files,
  editor,
  leave,
}: {
  files: Map<string, Match[]>;
  editor: Editor;
  leave(): void;
}) {
  const [closed, setClosed] = useState<ReadonlySet<string>>(new Set());
  const [cursor, setCursor] = useState<string>();
  const rows = useMemo(() => flatten(files, closed), [files, closed]);
  return (
    <TreeView
      label="Search results"
      rows={rows}
      cursor={cursor}
      select={(row) => setCursor(row?.key)}
      expand={({ path }, expanded) =>
        setClosed(new Set(expanded ? [...closed].filter((other) => other !== path) : [...closed, path]))
      }
      open={({ path, matches: [match] }, focus) =>
        editor.open(path, {
          focus,
          at: match && { line: match.line, column: match.column, length: match.text.length },
        })
      }
      onKey={(event, row) => {
        if (event.key !== "Escape" && (event.key !== "ArrowUp" || row !== rows[0])) return;
        event.preventDefault();
        leave();
      }}
      attributes={(row) => ({ "aria-label": label(row), title: label(row) })}
    >
      {content}
    </TreeView>
  );
}
