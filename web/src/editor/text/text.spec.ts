import { deepEqual } from "node:assert/strict";
import { history, redo, undo } from "@codemirror/commands";
import { EditorState, type StateCommand, Text } from "@codemirror/state";
import { expect, test } from "@playwright/test";
import { decode, UTF8 } from "../decode";
import { labels } from "../labels";
import { edits } from "./compare";
import { contentOf, keepFormat, parse, serialize } from "./format";
import { indentOf } from "./indent";
import { mergeThreeWay } from "./merge";

/** Returns pseudo-random choices, which are the same on every run. */
function seeded(seed: number) {
  let state = seed;
  const below = (limit: number) => {
    state = (state * 48271) % 0x7fffffff;
    return state % limit;
  };
  const some = <T>(choices: T[], most: number) =>
    Array.from({ length: below(most + 1) }, () => choices[below(choices.length)] as T);
  return { below, some };
}

const text = (raw: string) => Text.of(raw.split("\n"));

test("an edit changes only the bytes edited, and undo and redo are exact", () => {
  const { below, some } = seeded(1);
  for (let round = 0; round < 1500; round++) {
    const endings = [["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r"], ["\r\n", "\n"]][round % 5] ?? [];
    const bom = below(3) === 0 ? "\ufeff" : "";
    const body = some(["a", "b", " ", "é", "\u2028", ...endings], 30).join("");
    const { doc, format } = parse(bom + body);
    let state = EditorState.create({ doc, extensions: [history(), keepFormat(format)] });
    const bytes = () => serialize(contentOf(state));
    const exhaust = (command: StateCommand) => {
      while (command({ state, dispatch: (tr) => (state = tr.state) }));
    };
    // The model holds what the file has for each position of the text.
    const model: string[] = body.match(/\r\n|[\s\S]/g) ?? [];
    for (let edit = below(6); edit > 0; edit--) {
      const from = below(model.length + 1);
      const to = Math.min(model.length, from + below(6));
      const typed = some(["x", "\n"], 3);
      state = state.update({ changes: { from, to, insert: typed.join("") } }).state;
      model.splice(from, to - from, ...typed.map((char) => (char === "\n" ? format.usual.text : char)));
    }
    const edited = bytes();
    exhaust(undo);
    const undone = bytes();
    exhaust(redo);
    const wanted = bom + model.join("");
    deepEqual([edited, undone, bytes()], [wanted, bom + body, wanted]);
  }
});

test("bytes are editable only if they would be written back the same", () => {
  const { some } = seeded(2);
  const pieces = [
    [0x61],
    [0x0a],
    [0xc3, 0xa9],
    [0xef, 0xbb, 0xbf],
    [0xf0, 0x9f, 0x98, 0x80],
    [0xe9],
    [0xed, 0xa0, 0x80],
    [0],
  ];
  let editable = 0;
  for (let round = 0; round < 2000; round++) {
    const bytes = Uint8Array.from(some(pieces, 5).flat());
    const decoded = decode(bytes);
    if (decoded?.encoding !== UTF8) continue;
    editable++;
    deepEqual(new TextEncoder().encode(serialize(parse(decoded.raw))), bytes);
  }
  expect(editable).toBeGreaterThan(500);
});

test("other encodings are named", () => {
  const wide = Buffer.from("naïve\n", "utf16le");
  expect(decode(wide)).toEqual({ raw: "naïve\n", encoding: "UTF-16 LE" });
  expect(decode(Buffer.from("\ufeff日本", "utf16le").swap16())).toEqual({
    raw: "日本",
    encoding: "UTF-16 BE",
  });
  expect(decode(Buffer.from("café", "latin1"))).toEqual({ raw: "café", encoding: "Latin-1" });
  expect(decode(Buffer.from("éé€").subarray(0, -1))?.encoding).toBe("Damaged UTF-8");
  expect(decode(Buffer.from("\x7fELF\x02\x01\x01\0\0\0", "latin1"))).toBeUndefined();
});

test("the edits between two texts turn one into the other", () => {
  const { some } = seeded(3);
  const any = () => text(some(["a", "b", "\n", "a\n", "😀", "😁"], 20).join(""));
  for (let round = 0; round < 1000; round++) {
    const [before, after] = [any(), any()];
    deepEqual(edits(before, after).apply(before).toString(), after.toString());
  }
});

test("a merge keeps every line of mine, and takes or marks every line of theirs", () => {
  const { below } = seeded(4);
  let clean = 0;
  for (let round = 0; round < 1000; round++) {
    const base = Array.from({ length: below(12) }, (_, i) => `base ${i}\n`);
    const vary = (who: string) =>
      base.map((line, i) => [`${who} ${i}\n`, "", `${line}${who} ${i}\n`][below(12)] ?? line);
    const [mine, theirs] = [vary("mine"), vary("theirs")];
    const [b, m, t] = [text(base.join("")), text(mine.join("")), text(theirs.join(""))];
    const { merged, shared, conflicts, both } = mergeThreeWay(b, m, t);
    const marked = conflicts.flatMap(({ from, to }) => t.toJSON().slice(from, to)).join("\n");
    const own = (who: string, raw: unknown) => `${raw}`.match(new RegExp(`${who} \\d+`, "g"))?.sort() ?? [];
    deepEqual(
      [own("mine", merged), own("theirs", `${merged}\n${marked}`), own("mine", both), own("theirs", both)],
      [own("mine", m), own("theirs", t), own("mine", m), own("theirs", t)],
    );
    if (conflicts.length > 0) continue;
    clean++;
    deepEqual([mergeThreeWay(b, t, m).merged, both, shared].map(String), [merged, merged, t].map(String));
  }
  expect(clean).toBeGreaterThan(300);
});

test("edits to neighbouring lines are both kept, and only edits to the same lines conflict", () => {
  const cases = [
    // The base, mine, theirs, the merge, and with a conflict what keeping both gives.
    ["a b c", "A b c", "a B c", "A B c"],
    ["a b", "A b", "a new b", "A new b"],
    ["a b", "a B", "a new b", "a new B"],
    ["a b", "a B", "a b new", "a B new"],
    ["a ", "a mine", "a new ", "a new mine"],
    ["a b c", "a c", "a b new c", "a new c"],
    ["a b", "a same b", "a same b", "a same b"],
    ["a ", "a mine ", "a new ", "a mine ", "a mine new "],
    ["a b c", "a mine c", "a new c", "a mine c", "a mine new c"],
    ["a b c", "A b c", "x y c", "A b c", "A x y c"],
    ["a b c", "a B c", "a c", "a B c", "a B c"],
  ] as const;
  const lines = (words: string) => Text.of(words.split(" "));
  for (const [base, mine, theirs, merge, kept] of cases) {
    const { merged, conflicts, both } = mergeThreeWay(lines(base), lines(mine), lines(theirs));
    const got = [merged.toJSON().join(" "), conflicts.length, both.toJSON().join(" ")];
    expect(got, `${mine} | ${theirs}`).toEqual([merge, kept ? 1 : 0, kept ?? merge]);
  }
});

test("indentation is that of the file", () => {
  const cases = [
    ["a.js", "a {\n    b {\n        c\n    }\n}", "    "],
    ["a.py", "if a:\n  b\n  c(d,\n      e)\nif f:\n  g", "  "],
    ["a.c", "/*\n * a\n * b\n */\nf {\n\tg\n}", "\t"],
    ["a.go", "", "\t"],
    ["Makefile", "A = b \\\n  c", "\t"],
  ] as const;
  for (const [path, raw, unit] of cases) expect(indentOf(path, text(raw)), path).toBe(unit);
});

test("tabs of one name are told apart", () => {
  expect(labels(["a/src/x", "b/src/x", "lib/x", "x", "y\n", "y\n"])).toEqual([
    "x · a/src",
    "x · b/src",
    "x · lib",
    "x · /",
    "y␊",
    "y␊ (recovered)",
  ]);
});
