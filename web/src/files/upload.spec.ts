import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "../testing/project";
import { checkAccessibility, expect } from "../testing/test";

test("uploads take whole folders, ask before replacing, and can be cancelled", async ({
  page,
  project,
  context,
}) => {
  await project.open({ "src/app.ts": "mine", "big.bin": "mine", "taken/": "" });
  // A browser lists a dropped folder a hundred entries at a time.
  const many = Array.from({ length: 105 }, (_, i) => [`site/many/${i}.txt`, String(i)]);
  const local = project.localFiles({
    ...Object.fromEntries(many),
    "site/a #1%.txt": "odd",
    "site/empty/": "",
    "app.ts": "theirs",
    "big.bin": "x".repeat(1 << 20),
    "slow.bin": Buffer.alloc(8 << 20),
    "picked/deep/one.txt": "one",
  });
  const at = (...names: string[]) => names.map((name) => join(local, name));
  async function pick(item: string, files: string[]) {
    await page.getByRole("button", { name: "Actions for the project" }).click();
    const chooser = page.waitForEvent("filechooser");
    await page.getByRole("menuitem", { name: item }).click();
    await (await chooser).setFiles(files);
  }

  await project.drop(project.row("src"), at("site", "app.ts"));
  const question = page.getByRole("alertdialog", { name: "Replace 1 file that exists?" });
  await expect(question).toContainText("src/app.ts");
  await checkAccessibility(page, "upload-question");
  await question.getByRole("button", { name: "Skip" }).click();
  await expect(page.getByText("Uploaded 106 files to src.")).toBeVisible();
  await project.expectFile("src/app.ts", "mine");
  await project.expectFile("src/site/a #1%.txt", "odd");
  await project.expectFile("src/site/many/104.txt", "104");
  expect(project.has("src/site/empty")).toBe(true);

  await pick("Upload files", at("big.bin"));
  await expect(question).toContainText("big.bin");
  await project.expectFile("big.bin", "mine");
  await question.getByRole("button", { name: "Replace" }).click();
  await expect.poll(() => project.carrel.read("big.bin").length).toBe(1 << 20);

  await page.route("**/file?*", (route) => route.abort(), { times: 1 });
  await pick("Upload a folder", at("picked"));
  await expect(page.getByRole("alertdialog", { name: "1 file was not uploaded" })).toContainText("one.txt");
  await page.getByRole("button", { name: "Try again" }).click();
  await project.expectFile("picked/deep/one.txt", "one");

  // The browser navigates to a dropped file that nothing handles, so the page must cancel the drag event.
  const stray = page.evaluate(
    () => new Promise((done) => addEventListener("dragover", (event) => done(event.defaultPrevented))),
  );
  await project.drop(page.getByRole("banner"), at("app.ts"));
  expect(await stray).toBe(true);

  const before = readdirSync(project.carrel.project);
  const browser = await context.newCDPSession(page);
  const slowly = { offline: false, latency: 0, downloadThroughput: -1, uploadThroughput: 400_000 };
  await browser.send("Network.emulateNetworkConditions", slowly);
  await pick("Upload files", at("slow.bin"));
  await expect(page.getByRole("progressbar", { name: "Upload" })).toHaveAttribute("value", /^0\.\d/);
  await checkAccessibility(page, "upload-progress");
  const aborted = page.waitForEvent("requestfailed", (request) => request.method() === "PUT");
  await page.getByRole("button", { name: "Cancel the upload" }).click();
  await aborted;
  await expect.poll(() => readdirSync(project.carrel.project)).toEqual(before);
  expect(context.pages()).toHaveLength(1);
});

test("an image pasted into a terminal is uploaded, and its path is typed", async ({
  page,
  project,
  context,
}) => {
  await context.grantPermissions(["clipboard-read", "clipboard-write"]);
  const term = await project.open({ ".carrel": "in the way" });
  await page.evaluate(async () => {
    const canvas = new OffscreenCanvas(4, 4);
    canvas.getContext("2d");
    await navigator.clipboard.write([new ClipboardItem({ "image/png": await canvas.convertToBlob() })]);
  });
  await page.keyboard.press("Shift+Insert");
  await expect(page.getByText(/^The image was not pasted\. .*\.carrel/)).toBeVisible();

  await term.record("typed", "rm .carrel; git init -q; printf '\\e[?2004h'");
  const typed = () => project.carrel.read("typed").split("\x1b[201~").slice(0, -1);
  const png = Buffer.from("\x89PNG dropped", "latin1");
  const image = join(project.localFiles({ "it's $(odd).png": png }), "it's $(odd).png");
  const ways = [
    () => page.keyboard.press("Shift+Insert"),
    () => page.keyboard.press("Control+Shift+V"),
    () => project.drop(term.host, [image]),
  ];
  for (const [i, give] of ways.entries()) {
    await give();
    await expect.poll(typed).toHaveLength(i + 1);
    const path = typed()[i]?.replace("\x1b[200~/workspace/", "") ?? "";
    expect(path).toMatch(/^\.carrel\/pastes\/[\w-]+\.png$/);
    expect(readFileSync(join(project.carrel.project, path), "latin1")).toMatch(/^\x89PNG/);
  }
  await page.evaluate(() => navigator.clipboard.writeText("plain"));
  await page.keyboard.press("Control+Shift+V");
  await expect.poll(() => typed()[3]).toBe("\x1b[200~plain");
  expect(project.carrel.read("typed")).not.toMatch(/[\r\n]/);

  await page.getByRole("button", { name: "New terminal" }).click();
  await term.prompt();
  await term.run("echo seen: $(git status --short -uall).");
  await term.shows("seen: ?? typed.");
});
