import { chmodSync, existsSync, mkdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Project } from "../protocol.gen";
import { checkAccessibility, expect, openTerminal, test } from "../testing/test";

test("a project follows its folder, and is removed, brought back and purged", async ({ page, launch }) => {
  const carrel = await launch();
  writeFileSync(join(carrel.project, "first.txt"), "first");
  await openTerminal(page, carrel.ready.login_url);
  const dialog = page.getByRole("dialog");
  const press = (name: string) => page.getByRole("button", { name, exact: true }).click();
  async function replaceFolder(to: string) {
    renameSync(carrel.project, join(carrel.root, to));
    mkdirSync(carrel.project);
    chmodSync(carrel.project, 0o777);
    await expect(carrel.cli("exec", "-s", carrel.ready.session, "true")).rejects.toThrow("was replaced");
    await expect(page.getByRole("heading", { name: "folder was replaced" })).toBeVisible();
  }

  await replaceFolder("earlier");
  await checkAccessibility(page, "folder-replaced");
  await press("Use the new folder");
  await expect(page.getByRole("textbox", { name: "Terminal" })).toBeAttached();
  await replaceFolder("empty");
  await press("Find the earlier folder…");
  const path = dialog.getByLabel("Full path of the folder");
  await path.fill(join(carrel.root, "absent"));
  await path.press("Enter");
  await expect(dialog.getByRole("alert")).toContainText("does not exist");
  await path.fill(join(carrel.root, "earlier"));
  await path.press("Enter");
  await expect(page).toHaveTitle("earlier · Carrel");
  await press("Start");
  await expect(page.getByRole("treeitem", { name: "first.txt" })).toBeVisible();

  await carrel.api("POST", "projects", { name: "<b>other</b>" });
  await page.getByTitle("Switch session").click();
  await press("Projects…");
  await press("Remove earlier…");
  await expect(dialog).toContainText("ends the programs that are running in: earlier");
  await checkAccessibility(page, "project-remove");
  await press("Remove");
  await expect(dialog.getByRole("list", { name: "Removed projects" })).toContainText("earlier");
  await expect(page.getByText("No sessions yet")).toBeVisible();
  await checkAccessibility(page, "projects");
  await press("Bring back earlier");
  await press("Remove earlier…");
  await dialog.getByLabel("Also delete its home and Timeline").check();
  await expect(dialog).toContainText("is left as it is");
  await press("Delete for good");
  await expect(dialog.getByRole("listitem")).toHaveText(/<b>other<\/b>/);
  expect(await carrel.api<Project[]>("GET", "projects?removed=true")).toEqual([]);
  expect(existsSync(join(carrel.root, "earlier/first.txt"))).toBe(true);

  await press("Close");
  await press("New session");
  await dialog.getByRole("combobox").selectOption("A new, empty project…");
  await dialog.getByLabel("Project name").fill("<b>other</b>");
  await press("Start session");
  await expect(dialog.getByRole("alert")).toContainText("choose another name");
});
