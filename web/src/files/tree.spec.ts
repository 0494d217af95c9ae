import { randomBytes } from "node:crypto";
import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test, writeFiles } from "../testing/project";
import { checkAccessibility, expect } from "../testing/test";

const SAMPLE = {
  ".git/HEAD": "ref: refs/heads/main\n",
  ".gitignore": "dist\n",
  "dist/out.js": "",
  "src/app.ts": "export const app = 1;\n",
  "src/lib/deep.ts": "export const deep = 2;\n",
  "file10.txt": "ten",
  "file2.txt": "two",
  "README.md": "# Notes\n",
};

test("the tree follows the shell, takes the keyboard and remembers what is open", async ({
  page,
  project,
}) => {
  const { rows, selected, tree } = project;
  const term = await project.open(SAMPLE);
  await expect(rows).toHaveText(["dist", "src", ".gitignore", "file2.txt", "file10.txt", "README.md"]);
  await expect(project.row("dist")).toHaveAccessibleDescription("ignored by git");
  await term.run("ln -s README.md link; mkfifo pipe; rm file10.txt");
  await expect(project.row("link")).toHaveAccessibleDescription("link to README.md");
  await expect(project.row("pipe")).toHaveAccessibleDescription("not a regular file");
  await expect(project.row("file10.txt")).toBeHidden();

  await page.keyboard.press("Control+Shift+E");
  await expect(tree).toBeFocused();
  for (const [key, name] of [
    ["End", "README.md"],
    ["Home", "dist"],
    ["f", "file2.txt"],
    ["ArrowUp", ".gitignore"],
    ["s", "src"],
    ["ArrowRight", "src"],
  ] as const) {
    await page.keyboard.press(key);
    await expect(selected).toHaveText(name);
  }
  await expect(project.row("app.ts")).toHaveAttribute("aria-level", "2");
  for (const key of ["ArrowRight", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await expect(page.locator(".cm-content")).toContainText("app = 1");
  await checkAccessibility(page, "files");

  await term.input.focus();
  await term.run("rm -r src; mkdir src; touch src/again.ts");
  await expect(project.row("again.ts")).toBeVisible();
  await term.run("mkdir src/lib; touch src/lib/deep.ts");
  await project.row("lib").click();
  await page.reload();
  await expect(project.row("deep.ts")).toBeVisible();

  await page.getByRole("button", { name: "Collapse all folders" }).click();
  await expect(project.row("lib")).toBeHidden();
  await tree.press("Control+p");
  await page.keyboard.insertText("deep");
  await page.keyboard.press("Enter");
  await expect(selected).toHaveText("deep.ts");
});

test("files are made, renamed, moved and deleted, and none is overwritten", async ({
  page,
  project,
  context,
}) => {
  await context.grantPermissions(["clipboard-read", "clipboard-write"]);
  await project.open(SAMPLE);
  const { keyboard } = page;
  const field = project.tree.getByRole("textbox");
  await page.getByRole("button", { name: "New file" }).click();
  for (const [name, problem] of [
    ["file2.txt", /exists/],
    ["../up.txt", /out of the project/],
  ] as const) {
    await field.fill(name);
    await keyboard.press("Enter");
    await expect(project.tree.getByRole("alert")).toHaveText(problem);
  }
  await page.emulateMedia({ colorScheme: "dark" });
  await checkAccessibility(page, "files-naming-dark");
  await field.fill(" a/b/c.txt ");
  await keyboard.press("Enter");
  await expect(project.selected).toHaveText("c.txt");
  await expect(page.locator(".cm-content")).toBeFocused();
  await keyboard.insertText("unsaved");

  await project.tree.press("F2");
  await keyboard.insertText("d");
  await keyboard.press("Enter");
  await expect(project.selected).toHaveText("d.txt");
  await expect(project.tree).toBeFocused();
  await project.row("b").dragTo(project.row("src"));
  await expect(page.getByText("Moved “b” to src.")).toBeVisible();
  await expect(project.row("d.txt")).toBeVisible();
  await keyboard.press("Control+s");
  await project.expectFile("src/b/d.txt", "unsaved");
  await page.getByRole("button", { name: "Undo" }).click();
  await project.expectFile("a/b/d.txt", "unsaved");

  await project.menu("file10.txt", "Rename");
  await field.fill("file2.txt");
  await keyboard.press("Enter");
  await expect(project.tree.getByRole("alert")).toHaveText(/exists/);
  await keyboard.press("Escape");
  await project.expectFile("file2.txt", "two");

  for (const [typed, path] of [
    ["stuff/", "stuff/file10.txt"],
    ["..", "file10.txt"],
  ] as const) {
    await keyboard.press("F2");
    await field.fill(typed);
    await keyboard.press("Enter");
    await project.expectFile(path, "ten");
    await expect(project.selected).toHaveText("file10.txt");
    await expect(project.tree).toBeFocused();
  }

  await keyboard.press("ContextMenu");
  await checkAccessibility(page, "files-menu-dark");
  for (const key of ["End", "ArrowUp", "Enter"]) await keyboard.press(key);
  await page.getByLabel("To the folder").fill("new/place");
  await keyboard.press("Enter");
  await project.expectFile("new/place/file10.txt", "ten");
  await project.menu("file10.txt", "Copy path");
  expect(await page.evaluate(() => navigator.clipboard.readText())).toBe("/workspace/new/place/file10.txt");

  await project.row("file2.txt").click();
  await project.row("new").click();
  await project.row("file2.txt").click({ modifiers: ["Control"] });
  await project.row("README.md").click({ modifiers: ["Control"] });
  await expect(project.selected).toHaveText(["new", "file2.txt", "README.md"]);
  await keyboard.press("Shift+ArrowUp");
  await expect(project.selected).toHaveText(["file2.txt", "README.md"]);
  await project.row("new").click({ modifiers: ["Control"] });
  await keyboard.press("Delete");
  await keyboard.press("Escape");
  await keyboard.press("Delete");
  await checkAccessibility(page, "files-delete-dark");
  const left = () => ["new", "file2.txt", "README.md", "src"].filter((path) => project.has(path));
  expect(left()).toHaveLength(4);
  await page.getByRole("button", { name: "Delete", exact: true }).click();
  await expect(project.tree).toBeFocused();
  await expect(project.row("new")).toBeHidden();
  await expect(page.getByRole("tab", { name: "file2.txt" })).toHaveCount(0);
  expect(left()).toEqual(["src"]);
});

test("script in a file's name stays text, and odd names work", { tag: "@security" }, async ({
  page,
  project,
}) => {
  const markup = "<img src=x onerror=alert(1)><script>alert(2)";
  const odd = {
    [markup]: markup,
    "50% #1 ?a=b&c+d.txt": "50% #1 ?a=b&c+d.txt",
    "two\nlines.txt": "two␊lines.txt",
    "photo\u202egnp.exe": "photo\ufffdgnp.exe",
    "שלום 日本語.txt": "שלום 日本語.txt",
  };
  await project.open(Object.fromEntries(Object.keys(odd).map((name, i) => [`#?/${name}`, `needle ${i}`])));
  await project.row("#?").click();
  for (const [i, label] of Object.values(odd).entries()) {
    await project.row(label).click();
    await expect(page.locator(".cm-content")).toHaveText(`needle ${i}`);
  }
  await project.menu("two␊lines.txt", "Rename");
  for (const key of ["Home", "x", "Enter"]) await page.keyboard.press(key);
  await project.expectFile("#?/xtwo\nlines.txt", "needle 2");

  const injected = page.locator("#app :is(img[src=x], script)");
  await project.menu(markup, "Delete");
  await expect(page.getByRole("dialog")).toContainText(markup);
  await expect(injected).toHaveCount(0);
  await page.keyboard.press("Escape");
  await page.keyboard.press("Control+p");
  await page.keyboard.insertText("onerror");
  await expect(page.getByRole("option")).toContainText([markup]);
  await expect(injected).toHaveCount(0);
  await page.keyboard.press("Escape");

  for (const [name, saved, content] of [
    ["50% #1 ?a=b&c+d.txt", /^50% #1 .a=b&c\+d\.txt$/, /^needle 1$/],
    ["#?", /\.zip$/, /^PK.*50% #1/s],
  ] as const) {
    const [download] = await Promise.all([page.waitForEvent("download"), project.menu(name, "Download")]);
    expect(download.suggestedFilename()).toMatch(saved);
    expect(readFileSync(await download.path(), "latin1")).toMatch(content);
  }

  // A zip fails at once, or when it is well under way, at a file that cannot be read.
  const { project: root } = project.carrel;
  writeFiles(root, { "#?/~closed": "" });
  chmodSync(join(root, "#?/~closed"), 0);
  const failure = page.getByText(/“#\?” was not downloaded.*~closed.*permission denied/);
  await project.menu("#?", "Download");
  await expect(failure).toBeVisible();
  writeFiles(root, { "#?/noise": randomBytes(4 << 20) });
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: "Try again" }).click(),
  ]);
  expect(await download.failure()).not.toBeNull();
  await expect(failure).toBeVisible();
  await checkAccessibility(page, "files-download-failed");

  await page.keyboard.press("Control+Shift+H");
  await page.getByRole("textbox", { name: "Search the project" }).fill("needle");
  await expect(page.getByRole("treeitem", { name: `#?/${markup}, 1 match` })).toContainText(markup);
  await expect(injected).toHaveCount(0);
});

test.describe("on a phone", () => {
  test.use({ viewport: { width: 375, height: 667 }, hasTouch: true, isMobile: true });

  test("each action is reached by touch", async ({ page, project }) => {
    await project.open({});
    await page.getByRole("button", { name: "Files", exact: true }).tap();
    await page.getByRole("button", { name: "Create a file" }).waitFor();
    await checkAccessibility(page, "files-empty-phone");
    await page.getByRole("button", { name: "New folder" }).tap();
    await page.keyboard.insertText("docs/old");
    await page.keyboard.press("Enter");
    await project.row("old").getByRole("button", { name: "Actions" }).tap();
    await checkAccessibility(page, "files-menu-phone");
    await page.getByRole("menuitem", { name: "Delete" }).tap();
    await page.getByRole("button", { name: "Delete", exact: true }).tap();
    await expect(project.rows).toHaveText(["docs"]);
  });
});
