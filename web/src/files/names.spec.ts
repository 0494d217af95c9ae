import { expect, test } from "@playwright/test";
import type { FileEntry } from "../protocol.gen";
import { seeded } from "../testing/seeded";
import { sortListing } from "./entries";
import { parseLocation } from "./location";
import { resolve } from "./paths";

const file = (name: string): FileEntry => ({ name, kind: "file" });

function jumble(random: (below: number) => number, parts: string[]): string {
  return Array.from({ length: 1 + random(6) }, () => parts[random(parts.length)]).join("");
}

test("folders come first, and numbers go by their value", () => {
  const names = ["0", "a", "a1", "a02", "a2", "a10", "a99999999999999999999", "B", "b", "é", "f"];
  const listing: FileEntry[] = [...names.map(file).reverse(), { name: "z", kind: "folder" }, file(".git")];
  expect(sortListing(listing).map(({ name }) => name)).toEqual(["z", ...names]);
});

test("a listing that is brought up to date is the same as one made afresh", () => {
  const random = seeded(1);
  let old = sortListing([]);
  for (let round = 0; round < 200; round++) {
    const listing = Array.from({ length: random(40) }, (): FileEntry => {
      const name = jumble(random, ["a", "A", "0", "1"]);
      return { name, kind: random(4) ? "file" : "folder", ignored: random(4) === 0 };
    });
    old = sortListing(listing, old);
    expect(old).toEqual(sortListing(listing));
    expect(sortListing(listing, old)).toBe(old);
  }
});

test("a typed name becomes a plain path in the project, or is refused", () => {
  expect(resolve("a/b", " ../c//./d ")).toBe("a/c/d");
  expect(resolve("a", "/workspace/b")).toBe("b");
  expect(resolve("a", "/workspaces")).toBe("workspaces");
  expect(() => resolve("", "é".repeat(128))).toThrow("255 bytes");
  const random = seeded(2);
  for (let round = 0; round < 500; round++) {
    let path: string;
    try {
      path = resolve("in", jumble(random, ["/", "..", "../", ".", "a", " ", "\n"]));
    } catch (error) {
      expect(String(error)).toContain("out of the project");
      continue;
    }
    if (path) expect(path).not.toMatch(/(^|\/)\.{0,2}(\/|$)/);
  }
});

test("a place is read as it was printed", () => {
  expect(parseLocation(" ./a.go:3: ")).toEqual({ path: "a.go", at: { line: 3, column: 0 } });
  expect(parseLocation(":0")).toEqual({ path: "", at: { line: 1, column: 0 } });
  const random = seeded(3);
  for (let round = 0; round < 200; round++) {
    const path = `a${jumble(random, [":", "1", "/", " ", "\n", "é"])}z`;
    const [line, column] = [1 + random(9999), random(200)];
    expect(parseLocation(`${path}:${line}:${column + 1}`)).toEqual({ path, at: { line, column } });
    expect(parseLocation(path)).toEqual({ path });
  }
});
