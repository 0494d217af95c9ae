import { test } from "../testing/project";
import { checkAccessibility, expect } from "../testing/test";

const SAMPLE = {
  ".gitignore": ".env\n",
  ".env": "needle=ignored\n",
  "src/app.ts": "const one = 1;\nconst needle = 2;\n\tconst Needles = [needle];\n",
  "src/apple.ts": "",
  "docs/guide.md": "Find the <b>needle</b>.\n",
  "many.txt": "hay\n".repeat(2100),
};

test("the cursor is at the place as soon as the text shows", async ({ page, project }) => {
  await project.open(SAMPLE);
  const editor = page.locator(".cm-content");
  // Once the file has been read, later requests for it get no response.
  let read = false;
  await page.route(/app\.ts/, (route) => {
    if (read) return;
    read = new URL(route.request().url()).pathname.endsWith("/file");
    return route.continue();
  });
  await project.tree.press("Control+p");
  await page.keyboard.insertText("src/app.ts:2:7");
  await page.keyboard.press("Enter");
  await expect(editor).toBeFocused();
  await page.keyboard.insertText("my_");
  await expect(editor).toContainText("const my_needle = 2");
});

test("quick open and search lead to the place", async ({ page, project }) => {
  await project.open(SAMPLE);
  const { keyboard } = page;
  const editor = page.locator(".cm-content");
  const options = page.getByRole("option");
  async function goTo(query: string) {
    await project.tree.press("Control+p");
    await keyboard.insertText(query);
    await keyboard.press("Enter");
    await expect(editor).toBeFocused();
  }

  await goTo("gde");
  await expect(editor).toContainText("Find the");
  await goTo(".env");
  await expect(editor).toContainText("ignored");
  await goTo("/workspace/src/app.ts:2:7");
  await expect(editor).toContainText("const one");
  await keyboard.insertText("my_");
  await expect(editor).toContainText("const my_needle = 2");
  await keyboard.press("Control+z");
  await keyboard.press("Control+p");
  await expect(options).toContainText([".env", "guide.md", "app.ts"]);
  await checkAccessibility(page, "quick-open");
  await keyboard.insertText("zzz");
  await expect(page.getByText("No file matches")).toBeVisible();
  await keyboard.press("Escape");

  await keyboard.press("Control+Shift+H");
  const panel = page.getByRole("region", { name: "Search" });
  const query = panel.getByRole("textbox", { name: "Search the project" });
  const summary = panel.getByRole("status");
  await expect(query).toBeFocused();
  await page.route("**/search", () => {}, { times: 1 });
  await Promise.all([page.waitForRequest("**/search"), query.fill("stale")]);
  await Promise.all([
    page.waitForEvent("requestfailed", (request) => request.url().endsWith("/search")),
    query.fill("needle"),
  ]);
  await expect(summary).toContainText("4 matches in 2 files");
  await expect(panel.getByRole("treeitem").nth(1)).toHaveAccessibleName("Line 1: Find the <b>needle</b>.");
  await checkAccessibility(page, "search");
  for (const key of ["ArrowDown", "End", "ArrowUp", "Enter"]) await keyboard.press(key);
  await expect(editor).toBeFocused();
  await keyboard.insertText("Pin");
  await expect(editor).toContainText("const Pins = [needle]");

  for (const option of ["Match case", "Whole word"]) {
    await panel.getByRole("button", { name: option }).click();
    await expect(summary).toContainText("3 matches in 2 files");
    await panel.getByRole("button", { name: option }).click();
    await expect(summary).toContainText("4 matches in 2 files");
  }
  await panel.getByLabel("Files to include").fill("*.md, many.txt");
  await expect(summary).toContainText("1 match in 1 file");
  await panel.getByRole("button", { name: "Use a regular expression" }).click();
  await query.fill("h(a");
  await expect(panel.getByRole("alert")).toContainText("missing closing )");
  await query.fill("h(a|e)y");
  await expect(summary).toContainText("2,000 matches in 1 file. Only the first matches are shown.");
  expect(await panel.getByRole("treeitem").count()).toBeLessThan(60);
});
