import { linkSync } from "node:fs";
import { join } from "node:path";
import { test, writeFiles } from "../testing/project";
import { expect } from "../testing/test";

const FILES = 99_990;

test("a project of 100,000 files, in a folder that keeps changing @full", async ({ page, project }) => {
  const root = project.carrel.project;
  const others = Array.from({ length: 10 }, (_, i) => [`closed/${i}/x.txt`, ""]);
  writeFiles(root, { "big/": "", ...Object.fromEntries(others) });
  // Links are much quicker to make than files.
  for (let i = 1; i <= FILES; i++)
    linkSync(join(root, `closed/${i % 10}/x.txt`), join(root, `big/f${i}.txt`));
  const watched = new Set<string>();
  page.on("websocket", (socket) =>
    socket.on("framesent", ({ payload }) => {
      if (/"files:(re)?watch"/.test(String(payload)))
        for (const folder of JSON.parse(String(payload)).folders) watched.add(folder);
    }),
  );
  const term = await project.open({});
  await project.row("big").click();
  await expect(project.row("f1.txt")).toHaveAttribute("aria-setsize", String(FILES));
  expect(await project.rows.count()).toBeLessThan(60);
  await page.keyboard.press("End");
  await page.keyboard.press("ArrowUp");
  await expect(project.selected).toHaveText(`f${FILES}.txt`);
  await expect(project.selected).toBeInViewport();
  await page.keyboard.type("f50000");
  await expect(project.selected).toHaveText("f50000.txt");
  const place = await project.selected.boundingBox();

  let [listing, mostAtOnce] = [0, 0];
  const lists = (url: string) => url.endsWith("/folder?path=big");
  page.on("request", (request) => {
    if (lists(request.url())) mostAtOnce = Math.max(mostAtOnce, ++listing);
  });
  page.on("response", (response) => {
    if (lists(response.url())) listing = Math.max(listing - 1, 0);
  });
  await term.input.focus();
  await term.run("touch big/a{1..5}; for i in {1..3000}; do echo >big/z; sleep 0.01; done");
  await project.tree.press("F2");
  await page.keyboard.insertText("f50000b");
  await expect(project.selected).toHaveAttribute("aria-posinset", "50005");
  expect(await project.selected.boundingBox()).toEqual(place);
  await page.keyboard.press("Enter");
  await expect(project.row("f50000b.txt")).toBeInViewport();
  expect(await project.rows.count()).toBeLessThan(60);
  expect(mostAtOnce).toBe(1);

  await page.keyboard.press("Control+p");
  await page.keyboard.insertText("f77777.");
  await expect(page.getByRole("option").first()).toContainText("f77777.txt");
  expect([...watched].sort()).toEqual(["", "big"]);
});
