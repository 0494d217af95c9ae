import { deepEqual } from "node:assert/strict";
import { expect, test } from "@playwright/test";
import { signal } from "@preact/signals";
import { seeded } from "../../testing/seeded";
import { UTF8 } from "../decode";

import { Buffer, type BufferFile } from "./buffer";

const source = (raw: string) => ({ raw, encoding: UTF8, version: `of ${raw}` });
const file = (): BufferFile => ({
  path: signal("notes"),
  disk: signal(undefined),
  viewPosition: { anchor: 0, head: 0, top: 0 },
});

/** The fixed first steps of the first rounds. */
const SCRIPTS = [
  "type write save notNow undo save save",
  "type write save save undo undo save save",
  "write discard undo save redo discard undo save save",
];

test("no order of edits, merges, undos and reloads saves over a line from the disk unmarked", () => {
  const random = seeded(1);
  let [marked, kept] = [0, 0];
  for (let round = 0; round < 150; round++) {
    let disk = "one\ntwo\nthree\n";
    let buffer = new Buffer(file(), source(disk));
    const steps: string[] = [];
    const insert = (raw: string, line: string) => {
      const lines = raw.split("\n");
      return lines.toSpliced(random(lines.length), 0, line).join("\n");
    };
    const actions: Record<string, () => unknown> = {
      type() {
        const { doc } = buffer.state.value;
        const { from } = doc.line(1 + random(doc.lines));
        buffer.apply({ changes: { from, insert: `mine ${steps.length}\n` } });
      },
      write() {
        disk = insert(disk, `theirs ${steps.length}`);
      },
      notice: () => buffer.diskChanged(source(disk)),
      undo: () => buffer.step("undo"),
      redo: () => buffer.step("redo"),
      notNow: () => buffer.endMerge(),
      discard: () => buffer.replaceWith(source(disk)),
      keepBoth: () => buffer.undone.value || buffer.keepBoth(),
      takeAll() {
        const theirs = buffer.merge.value?.theirs.doc;
        if (theirs) buffer.apply({ changes: { from: 0, to: buffer.state.value.doc.length, insert: theirs } });
      },
      reloadPage() {
        const draft = buffer.dirty.value ? { path: "notes", ...buffer.draft() } : undefined;
        buffer.dispose();
        buffer = new Buffer(file(), draft?.base ?? source(disk), draft);
      },
      save() {
        const merge = buffer.merge.value;
        if (!merge && !buffer.dirty.value) return;
        const over = merge?.theirs ?? buffer.base.value;
        if (over.version !== source(disk).version || (!merge && buffer.needsReview))
          return buffer.startMerge(source(disk));
        const lines = disk.split("\n");
        const shown = buffer.conflicts.value
          ? merge?.conflicts.flatMap(({ from, to }) => lines.slice(from, to))
          : [];
        disk = buffer.beginSave();
        buffer.saved(source(disk));
        const theirs = lines.filter((line) => line.startsWith("theirs"));
        const lost = theirs.filter((line) => !disk.split("\n").includes(line));
        deepEqual(
          lost.filter((line) => !shown?.includes(line)),
          [],
          steps.join(" "),
        );
        marked += lost.length;
        kept += theirs.length - lost.length;
      },
    };
    const names = [...Object.keys(actions), "type", "write", "undo", "undo", "save", "save", "save"];
    while (steps.length < 40) {
      const name = SCRIPTS[round]?.split(" ")[steps.length] ?? names[random(names.length)] ?? "";
      steps.push(name);
      actions[name]?.();
    }
    buffer.dispose();
  }
  expect(Math.min(marked, kept)).toBeGreaterThan(20);
});
