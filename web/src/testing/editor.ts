import { chmodSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Locator, Page } from "@playwright/test";
import { test as base, expect } from "./test";

/** A page object for the editor, with a folder of the project for the test's files. */
export class EditorPage {
  readonly pane: Locator;
  /** The editable text. In a merge it is the user's side. */
  readonly text: Locator;
  readonly notice: Locator;
  readonly status: Locator;

  constructor(
    readonly page: Page,
    private readonly project: string,
    private readonly folder: string,
  ) {
    this.pane = page.getByRole("region", { name: "Editor" });
    this.text = this.pane.locator(".cm-content").last();
    this.notice = this.pane.getByRole("alert");
    this.status = page.locator(".editor-status");
  }

  /** Opens the same session in another tab of the same browser. */
  async openInNewTab(): Promise<EditorPage> {
    const page = await this.page.context().newPage();
    await page.goto(this.page.url());
    return new EditorPage(page, this.project, this.folder);
  }

  path(name: string): string {
    return join(this.project, this.folder, name);
  }

  /** Replaces a file atomically. By default the sandbox may write to the file. */
  write(name: string, content: string | Uint8Array, mode = 0o666): void {
    const path = this.path(name);
    mkdirSync(dirname(path), { recursive: true });
    for (let dir = dirname(path); dir !== this.project; dir = dirname(dir)) chmodSync(dir, 0o777);
    const staged = join(this.project, "..", "staged");
    writeFileSync(staged, content);
    chmodSync(staged, mode);
    renameSync(staged, path);
  }

  read(name: string): string {
    return readFileSync(this.path(name), "utf8");
  }

  async expectFile(name: string, content: string): Promise<void> {
    await expect.poll(() => this.read(name), { intervals: [25, 50, 100] }).toBe(content);
  }

  tab(name: string | RegExp): Locator {
    return this.pane.getByRole("tab", { name });
  }

  button(name: string): Locator {
    return this.pane.getByRole("button", { name, exact: true });
  }

  async open(name: string): Promise<void> {
    // In a terminal, the shortcut belongs to the shell.
    await this.page.locator(".xterm:visible").waitFor();
    await this.page.locator("#editor-area").focus();
    await this.press("Control+p");
    await this.page.getByRole("combobox", { name: "Go to file" }).fill(`${this.folder}/${name}`);
    await this.press("Enter");
    await expect(this.pane.getByRole("tab", { selected: true })).toHaveAttribute(
      "title",
      `${this.folder}/${name}`,
    );
  }

  /** Makes a file, opens it, and waits until it can be typed in. */
  async edit(name: string, content: string | Uint8Array): Promise<void> {
    this.write(name, content);
    await this.open(name);
    await expect(this.text).toBeFocused();
  }

  async press(...keys: string[]): Promise<void> {
    for (const key of keys) await this.page.keyboard.press(key);
  }

  async type(text: string): Promise<void> {
    await this.page.keyboard.type(text);
  }

  /** Waits until the lines in view are these. */
  async shows(content: string): Promise<void> {
    await expect(this.text.locator(".cm-line")).toHaveText(content.split("\n"));
  }
}

export const test = base.extend<{ editor: EditorPage }>({
  editor: async ({ term, carrel, session }, use) =>
    use(new EditorPage(term.page, carrel.project, session.id.slice(-6))),
});
