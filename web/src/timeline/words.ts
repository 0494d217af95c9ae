import { shown } from "../files/paths";
import type { Checkpoint, SkipReason } from "../protocol.gen";

export const SKIPPED: Record<SkipReason, string> = {
  excluded: "can be rebuilt",
  large: "is too large",
  room: "did not fit",
  unreadable: "could not be read",
  special: "is a socket, a pipe or a device",
  deep: "is nested too deep",
  crowded: "has too many entries",
};

export const files = (count: number) => `${count.toLocaleString("en")} ${count === 1 ? "file" : "files"}`;

/** Returns a prompt's text with its line breaks kept and other control characters as visible symbols. */
export const lines = (label: string) => label.split(/\r?\n/).map(shown).join("\n");

export function titleOf({ cause, label, changed, restore }: Checkpoint, isOldest: boolean): string {
  const text = shown((label ?? "").replace(/\s+/g, " ").trim());
  if (restore) {
    if (restore.revert) return "Before undoing a turn";
    if (restore.changedBy) return "Before restoring some files";
    const [only, ...others] = restore.paths ?? [];
    return `Before restoring ${only ? (others.length ? files(others.length + 1) : shown(only)) : "everything"}`;
  }
  if (cause === "auto" && changed) return `${files(changed)} changed`;
  if (cause === "auto") return isOldest ? "The first checkpoint" : "Only what is left out changed";
  return text || { turn: "A turn", user: "Saved by you", agent: "Saved by the agent", restore: "" }[cause];
}
