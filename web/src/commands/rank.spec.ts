import { expect, test } from "@playwright/test";
import { rank } from "./rank";

const TITLES = [
  "Show the open file in Files",
  "Go to Files",
  "New file",
  "Go to file…",
  "Close terminal",
  "New terminal",
];

test("a command is found by a synonym of its verb, and the closest comes first", () => {
  const first = (query: string) =>
    rank(
      TITLES.map((title) => ({ title })),
      query,
    )[0]?.title;
  expect(
    ["open file", "open files", "create file", "kill term", "show the", "open nothing", ""].map(first),
  ).toEqual([
    "Go to file…",
    "Go to Files",
    "New file",
    "Close terminal",
    "Show the open file in Files",
    undefined,
    TITLES[0],
  ]);
});
