import { existsSync, lchownSync, mkdirSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Locator, Page } from "@playwright/test";
import type { Carrel } from "./carrel";
import { test as base, expect, openTerminal } from "./test";

/**
 * Writes files into a folder, owned by the folder's owner. A name that ends in a slash is an empty folder.
 */
export function writeFiles(root: string, files: Record<string, string | Buffer>): void {
  const { uid, gid } = statSync(root);
  for (const [name, content] of Object.entries(files)) {
    const path = join(root, name);
    mkdirSync(name.endsWith("/") ? path : dirname(path), { recursive: true });
    if (!name.endsWith("/")) writeFileSync(path, content);
    for (let made = path; made.length > root.length; made = dirname(made)) lchownSync(made, uid, gid);
  }
}

/** A project that no other test has touched, and a page object for its file tree. */
export class Project {
  readonly tree: Locator;
  readonly rows: Locator;
  readonly selected: Locator;

  constructor(
    readonly page: Page,
    readonly carrel: Carrel,
  ) {
    this.tree = page.getByRole("tree", { name: "Project files" });
    this.rows = this.tree.getByRole("treeitem");
    this.selected = this.tree.getByRole("treeitem", { selected: true });
  }

  /** Writes the files, then signs in and waits for a prompt. */
  async open(files: Record<string, string | Buffer>) {
    writeFiles(this.carrel.project, files);
    return openTerminal(this.page, await this.carrel.loginLink(this.carrel.ready.session));
  }

  row(name: string): Locator {
    return this.tree.getByRole("treeitem", { name, exact: true });
  }

  has(path: string): boolean {
    return existsSync(join(this.carrel.project, path));
  }

  async expectFile(path: string, content: string): Promise<void> {
    await expect.poll(() => this.has(path) && this.carrel.read(path)).toBe(content);
  }

  /** Chooses from a row's context menu. */
  async menu(name: string, item: string): Promise<void> {
    await this.row(name).click({ button: "right" });
    await this.page.getByRole("menuitem", { name: item }).click();
  }

  /** Drops real files and folders, as from the desktop. */
  async drop(target: Locator, files: string[]): Promise<void> {
    const box = await target.boundingBox();
    if (!box) throw new Error("The target of the drop is not on the screen.");
    const browser = await this.page.context().newCDPSession(this.page);
    const at = { x: box.x + box.width / 2, y: box.y + box.height / 2 };
    for (const type of ["dragEnter", "dragOver", "drop"] as const)
      await browser.send("Input.dispatchDragEvent", {
        type,
        ...at,
        data: { items: [], files, dragOperationsMask: 1 },
      });
    await browser.detach();
  }

  /** Makes files outside the project, as on the user's own device, and returns their folder. */
  localFiles(files: Record<string, string | Buffer>): string {
    const folder = join(this.carrel.root, "desktop");
    mkdirSync(folder, { recursive: true });
    writeFiles(folder, files);
    return folder;
  }
}

export const test = base.extend<{ project: Project }>({
  project: async ({ page, launch }, use) => use(new Project(page, await launch())),
});
