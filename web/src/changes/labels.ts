import { printable } from "../files/paths";
import type { ChangeKind, GitChange } from "../protocol.gen";

export const KINDS: Record<ChangeKind, { letter: string; word: string }> = {
  modified: { letter: "M", word: "modified" },
  added: { letter: "A", word: "added" },
  deleted: { letter: "D", word: "deleted" },
  renamed: { letter: "R", word: "renamed" },
  copied: { letter: "C", word: "copied" },
  retyped: { letter: "T", word: "changed in type" },
  untracked: { letter: "U", word: "untracked" },
  conflict: { letter: "!", word: "in conflict" },
};

const CONFLICTS: Record<string, string> = {
  DD: "deleted by both",
  AU: "added by you",
  UD: "deleted by them",
  UA: "added by them",
  DU: "deleted by you",
  AA: "added by both",
  UU: "changed by both",
};

/** What happened to a path, such as "renamed from a.txt". */
export function describe({ kind, from, conflict }: GitChange): string {
  const word = CONFLICTS[conflict ?? ""] ?? KINDS[kind].word;
  return from ? `${word} from ${printable(from)}` : word;
}

/** Returns a hook's output without colour codes, and with other control characters as visible symbols. */
export function plainOutput(output: string): string {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: it matches escape sequences.
  const lines = output.replace(/\x1b\[[\d;?]*[a-z]/gi, "").split(/\r*\n|\r/);
  return lines
    .map((line) => line.split("\t").map(printable).join("\t"))
    .join("\n")
    .trim();
}
