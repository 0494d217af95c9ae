// The three-way merge of texts, by whole lines.

import { Text } from "@codemirror/state";
import { lineHunks } from "./compare";

/** A range of lines, counted from 0. An empty range is the position before its line. */
export interface Span {
  from: number;
  to: number;
}

/** One side's replacement for some lines of the base. */
interface Edit extends Span {
  lines: string[];
  /** Where those lines are in that side's text. */
  at: Span;
  mine: boolean;
}

function editsOf(base: string[], side: Text, mine: boolean): Edit[] {
  const lines = side.toJSON();
  return lineHunks(base, lines).map(({ fromA, toA, fromB, toB }) => ({
    from: fromA,
    to: toA,
    lines: lines.slice(fromB, toB),
    at: { from: fromB, to: toB },
    mine,
  }));
}

/**
 * Groups the edits that overlap or insert at the same position. Edits that only touch have a clear order, and
 * stay apart.
 */
function groups(edits: Edit[]): (Span & { edits: Edit[] })[] {
  const found: (Span & { edits: Edit[] })[] = [];
  for (const edit of edits.toSorted((x, y) => x.from - y.from || x.to - y.to)) {
    const last = found.at(-1);
    if (last && (edit.from < last.to || edit.to === last.from)) {
      last.edits.push(edit);
      last.to = Math.max(last.to, edit.to);
    } else found.push({ from: edit.from, to: edit.to, edits: [edit] });
  }
  return found;
}

function apply(base: string[], edits: (Span & { lines: string[] })[]): Text {
  let at = 0;
  const parts = edits.flatMap(({ from, to, lines }) => {
    const kept = base.slice(at, from);
    at = to;
    return [kept, lines];
  });
  const lines = [...parts, base.slice(at)].flat();
  return lines.length > 0 ? Text.of(lines) : Text.empty;
}

function identical([x, y, ...more]: Edit[]): boolean {
  if (!x || !y || more.length > 0 || x.from !== y.from || x.to !== y.to) return false;
  return x.lines.length === y.lines.length && x.lines.every((line, i) => line === y.lines[i]);
}

interface MergeResult {
  /** The user's text, plus the disk's changes that do not conflict. */
  merged: Text;
  /** The base, plus the disk's changes that are in `merged`. */
  shared: Text;
  /** The lines of the disk's text that conflict with the user's changes. */
  conflicts: Span[];
  /** Like `merged`, but with the disk's lines after the user's at each conflict. */
  both: Text;
}

export function mergeThreeWay(base: Text, mine: Text, theirs: Text): MergeResult {
  const lines = base.toJSON();
  const [merged, shared]: [Edit[], Edit[]] = [[], []];
  const both: (Span & { lines: string[] })[] = [];
  const conflicts: Span[] = [];
  for (const { from, to, edits } of groups([
    ...editsOf(lines, mine, true),
    ...editsOf(lines, theirs, false),
  ])) {
    const [own, other] = [edits.filter((edit) => edit.mine), edits.filter((edit) => !edit.mine)];
    const agreed = own.length === 0 || identical(edits);
    for (const edit of agreed ? other : own) merged.push(edit);
    for (const edit of other) {
      if (agreed) shared.push(edit);
      else conflicts.push(edit.at);
    }
    both.push({ from, to, lines: (agreed ? other : [...own, ...other]).flatMap((edit) => edit.lines) });
  }
  return { merged: apply(lines, merged), shared: apply(lines, shared), conflicts, both: apply(lines, both) };
}

/** Returns the line ranges of `theirs` that differ from `mine`. */
export function differing(mine: Text, theirs: Text): Span[] {
  return lineHunks(theirs.toJSON(), mine.toJSON()).map(({ fromA, toA }) => ({ from: fromA, to: toA }));
}

/** Returns the conflicts at which `mine` still differs from `theirs`. */
export function unresolved(conflicts: Span[], mine: Text, theirs: Text): Span[] {
  const left = conflicts.length > 0 ? differing(mine, theirs) : [];
  return conflicts.filter(({ from, to }) => left.some((span) => span.from <= to && from <= span.to));
}
