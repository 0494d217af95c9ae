import { Change, type DiffConfig, diff } from "@codemirror/merge";
import { ChangeSet, type ChangeSpec, type Text } from "@codemirror/state";
import { diffArrays } from "diff";

/** After this long, all between the first difference and the last counts as one. */
const COMPARE_MS = 1000;
/** Characters are compared only in hunks of up to this size, and only so many in all. */
const MAX_REFINED_HUNK = 4000;
const MAX_REFINED = 100_000;

const linesOf = (text: string): string[] => text.match(/[^\n]*\n|[^\n]+/g) ?? [];
const lengthOf = (lines: string[]) => lines.reduce((sum, line) => sum + line.length, 0);

/** The runs of whole lines that differ, in order. */
function hunks(before: string, after: string): Change[] {
  const [a, b] = [linesOf(before), linesOf(after)];
  const most = Math.min(a.length, b.length);
  let [head, tail] = [0, 0];
  while (head < most && a[head] === b[head]) head++;
  while (head + tail < most && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const [restA, restB] = [a.slice(head, a.length - tail), b.slice(head, b.length - tail)];
  const quick = restA.length === 0 || restB.length === 0;
  const parts = (quick ? undefined : diffArrays(restA, restB, { timeout: COMPARE_MS })) ?? [
    { value: restA, removed: true, added: false },
    { value: restB, removed: false, added: true },
  ];

  const found: Change[] = [];
  let atA = lengthOf(a.slice(0, head));
  let atB = atA;
  for (const { value, added, removed } of parts) {
    const length = lengthOf(value);
    const [toA, toB] = [added ? atA : atA + length, removed ? atB : atB + length];
    if (length > 0 && (added || removed)) {
      const joined = found.at(-1)?.toA === atA ? found.pop() : undefined;
      found.push(new Change(joined?.fromA ?? atA, toA, joined?.fromB ?? atB, toB));
    }
    [atA, atB] = [toA, toB];
  }
  return found;
}

/** Lines first: on a large or repetitive text, a diff of characters alone is too coarse or too slow. */
function differences(before: string, after: string): Change[] {
  let budget = MAX_REFINED;
  return hunks(before, after).flatMap((hunk) => {
    const { fromA, toA, fromB, toB } = hunk;
    const size = toA - fromA + (toB - fromB);
    if (size > Math.min(MAX_REFINED_HUNK, budget)) return [hunk];
    budget -= size;
    return diff(before.slice(fromA, toA), after.slice(fromB, toB), { scanLimit: 500 }).map(
      (part) => new Change(fromA + part.fromA, fromA + part.toA, fromB + part.fromB, fromB + part.toB),
    );
  });
}

export const diffConfig: DiffConfig = { override: differences };

/** Small edits that turn one text into another, so that a cursor outside them stays in place. */
export function edits(before: Text, after: Text): ChangeSet {
  const changes = differences(before.toString(), after.toString()).map(({ fromA, toA, fromB, toB }) => ({
    from: fromA,
    to: toA,
    insert: after.slice(fromB, toB),
  }));
  return ChangeSet.of(changes, before.length);
}

export interface Span {
  from: number;
  to: number;
}

/** Whether two changes to one text cannot both be made. An insertion beside a change has no clear order. */
function collide(x: Change, y: Change): boolean {
  const gap = Math.max(x.fromA, y.fromA) - Math.min(x.toA, y.toA);
  return gap < 0 || (gap === 0 && (x.fromA === x.toA || y.fromA === y.toA));
}

interface Combined {
  /** Brings into mine what theirs alone changed. */
  changes: ChangeSet;
  /** Takes the base to all that the two then share. */
  shared: ChangeSet;
  /** The spans of theirs that mine changed too. */
  clashes: Span[];
}

export function combine(base: Text, mine: Text, theirs: Text): Combined {
  const original = base.toString();
  const own = hunks(original, mine.toString());
  const [changes, shared]: [ChangeSpec[], ChangeSpec[]] = [[], []];
  const clashes: Span[] = [];
  let [next, shift] = [0, 0];
  for (const hunk of hunks(original, theirs.toString())) {
    let near = own[next];
    while (near && near.toA <= hunk.fromA && !collide(near, hunk)) {
      shift = near.toB - near.toA;
      near = own[++next];
    }
    const insert = theirs.slice(hunk.fromB, hunk.toB);
    if (!near || !collide(near, hunk))
      changes.push({ from: hunk.fromA + shift, to: hunk.toA + shift, insert });
    else if (
      near.fromA !== hunk.fromA ||
      near.toA !== hunk.toA ||
      !insert.eq(mine.slice(near.fromB, near.toB))
    ) {
      clashes.push({ from: hunk.fromB, to: hunk.toB });
      continue;
    }
    shared.push({ from: hunk.fromA, to: hunk.toA, insert });
  }
  return { changes: ChangeSet.of(changes, mine.length), shared: ChangeSet.of(shared, base.length), clashes };
}

/** The clashes at which mine still differs from theirs. */
export function unsettled(clashes: Span[], mine: Text, theirs: Text): Span[] {
  const left = clashes.length > 0 ? hunks(theirs.toString(), mine.toString()) : [];
  return clashes.filter(({ from, to }) => left.some(({ fromA, toA }) => fromA <= to && from <= toA));
}
