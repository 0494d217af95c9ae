// The shared fixtures describe the present build, so this test starts both builds itself.

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { expect, type Page, test } from "@playwright/test";

const CHECKOUT = join(import.meta.dirname, "../../..");
const PRESENT_BUILD = resolve(process.env.CARREL_BIN ?? join(CHECKOUT, "bin/carrel"));

let root: string;
let server: ChildProcess | undefined;

/** Runs "carrel up" with a bare environment, and returns its login link. */
function up(binary: string, port: string): Promise<string> {
  const args = ["up", join(root, "project"), "--listen", `127.0.0.1:${port}`, "--json"];
  const env = {
    DOCKER_HOST: process.env.DOCKER_HOST,
    HOME: join(root, "home"),
    CARREL_DATA_DIR: join(root, "data"),
    CARREL_EGRESS_PRESETS: "none",
  };
  const child = spawn(binary, args, { env, stdio: ["ignore", "pipe", "inherit"] });
  server = child;
  return new Promise((done, fail) => {
    createInterface(child.stdout).once("line", (line) => done(JSON.parse(line).login_url));
    child.once("error", fail);
    child.once("close", (status) => fail(new Error(`${binary} ended with ${status}`)));
  });
}

async function stopServer(): Promise<void> {
  if (server?.kill("SIGINT")) await once(server, "exit");
}

function storedDrafts(page: Page): Promise<string[]> {
  return page.evaluate(async () => {
    const result = <T>(request: IDBRequest<T>) =>
      new Promise<T>((done) => request.addEventListener("success", () => done(request.result)));
    const database = await result(indexedDB.open("carrel.drafts"));
    const drafts = await result(database.transaction("drafts").objectStore("drafts").getAll());
    database.close();
    return drafts.map(({ raw }) => raw);
  });
}

test.beforeEach(() => {
  root = mkdtempSync(join(tmpdir(), "carrel-upgrade-"));
  mkdirSync(join(root, "home"));
  mkdirSync(join(root, "project"));
  chmodSync(join(root, "project"), 0o777);
});

test.afterEach(async () => {
  await stopServer();
  rmSync(root, { recursive: true, force: true });
});

test("a draft that the last release stored is recovered and saved @full", async ({ page }) => {
  test.setTimeout(10 * 60_000); // The first run builds the release.
  const release = execFileSync(join(CHECKOUT, "deploy/dev/last-release.sh"), { encoding: "utf8" }).trim();
  const file = join(root, "project", "notes.txt");
  writeFileSync(file, "first\r\nsecond\r\n");
  chmodSync(file, 0o666);
  const editor = page.getByRole("region", { name: "Editor" });
  const text = editor.locator(".cm-content");

  const loginLink = await up(release, "0");
  await page.goto(loginLink);
  await page.locator(".xterm:visible").waitFor();
  await page.locator("#editor-area").focus();
  await page.keyboard.press("Control+p");
  await page.getByRole("combobox", { name: "Go to file" }).fill("notes.txt");
  await page.getByRole("option", { name: "notes.txt" }).click();
  await expect(text).toBeFocused();
  await page.keyboard.type("my né ");
  const draft = "my né first\r\nsecond\r\n";
  await expect.poll(() => storedDrafts(page)).toEqual([draft]);
  const address = page.url();
  await page.goto("about:blank");
  await stopServer();

  // The same port keeps the origin, and with it the browser's storage and the login.
  await up(PRESENT_BUILD, new URL(loginLink).port);
  await page.goto(address);
  await expect(editor.getByRole("tab")).toHaveText(["notes.txt, unsaved"]);
  await expect(text.locator(".cm-line")).toHaveText(["my né first", "second", ""]);
  expect(readFileSync(file, "utf8")).toBe("first\r\nsecond\r\n");
  // A save with no conflict shows that the draft still knows the version that it started from.
  await text.focus();
  await page.keyboard.press("Control+s");
  await expect.poll(() => readFileSync(file, "utf8")).toBe(draft);
  await expect.poll(() => storedDrafts(page)).toEqual([]);
});
