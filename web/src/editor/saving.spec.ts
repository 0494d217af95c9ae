import { existsSync, rmSync } from "node:fs";
import type { Page, Route } from "@playwright/test";
import { test } from "../testing/desk";
import { expect, review } from "../testing/test";

/** Intercepts the page's next save. */
async function nextSave(page: Page, handle: (route: Route) => Promise<unknown>): Promise<void> {
  let used = false;
  await page.route(/\/file\?/, (route) => {
    if (used || route.request().method() !== "PUT") return route.fallback();
    used = true;
    return handle(route);
  });
}

test("a clean file follows the disk, keeping the cursor and the way back", async ({ desk }) => {
  await desk.edit("notes.txt", "one\ntwo\nthree");
  await desk.press("ArrowDown", "ArrowRight");
  desk.write("notes.txt", "zero\r\none\r\ntwo too\r\nthree");
  await desk.shows("zero\none\ntwo too\nthree");
  await expect(desk.status).toContainText(/Ln 3, Col 2.*CRLF/);
  await expect(desk.tab("notes.txt")).not.toContainText("unsaved");
  await desk.press("Control+z");
  await expect(desk.flag).toContainText("Undo took back a change that was made on disk");
  await desk.press("Control+s");
  await desk.holds("notes.txt", "one\ntwo\nthree");

  // The same undo, of a change that is out of sight.
  const long = `one\ntwo\nthree${"\n.".repeat(60)}\n`;
  desk.write("notes.txt", long);
  await expect(desk.text).toContainText("three...");
  await desk.press("Control+Home");
  await desk.type("my ");
  await desk.press("Control+s");
  await desk.holds("notes.txt", `my ${long}`);
  desk.write("notes.txt", `my ${long}shell\r\n`);
  await expect(desk.status).toContainText("Mixed");
  await desk.press("Control+z", "Control+s");
  await expect(desk.pane.locator(".clash")).toHaveText("shell");
  await desk.press("Control+s");
  await review(desk.page, "editor-undone");
  expect(desk.read("notes.txt")).toBe(`my ${long}shell\r\n`);
  await desk.button("Save merged").click();
  await desk.holds("notes.txt", `my ${long}`);
});

test("undo never drops a merged line, and a clash can keep both sides", async ({ page, desk }) => {
  await desk.edit("log.txt", "one\n");
  await desk.type("my ");
  desk.write("log.txt", "one\nshell\n");
  await desk.press("Control+s");
  await desk.button("Not now").click();
  await expect(desk.text).toBeFocused();
  await desk.press("Control+z");
  await desk.shows("my one\n");
  await desk.press("Control+s");
  await expect(desk.flag).toContainText("combined on the right");
  await desk.press("Control+s");
  await desk.holds("log.txt", "my one\nshell\n");

  await expect(desk.flag).toBeHidden();
  await desk.press("Control+End");
  await page.keyboard.insertText("mine\n");
  desk.write("log.txt", "my one\nshell\nagent\n");
  await desk.press("Control+s");
  await desk.button("Keep both").click();
  const both = "my one\nshell\nmine\nagent\n";
  await desk.shows(both);
  const run = async (command: string) => {
    await desk.press("Control+Shift+P");
    await page.getByRole("option", { name: command }).click();
  };
  await run("Undo");
  await expect(desk.flag).toContainText("In 1 marked place");
  await run("Redo");
  await expect(desk.flag).toContainText("combined on the right");
  await desk.press("Control+z");
  await desk.shows("my one\nshell\nmine\n");
  await expect(desk.button("Undo")).toBeHidden();
  await page.setViewportSize({ width: 375, height: 667 });
  await review(page, "editor-clash-phone");
  await desk.button("Redo").click();
  await expect(desk.button("Redo")).toBeDisabled();
  await desk.press("Control+s");
  await desk.holds("log.txt", both);
  await desk.button("Undo").click();
  await expect(desk.flag).toContainText("Undo took back");
});

test("a save over the agent's change opens a merge, however often the file changes", async ({
  page,
  desk,
}) => {
  const lines = (...all: string[]) => all.join("\n----\n");
  await desk.edit("plan.md", lines("a", "b", "c", "d"));
  await desk.type("my ");
  await desk.press("ArrowDown", "ArrowDown", "Home");
  await desk.type("my ");
  const theirs = lines("a", "their b", "their c", "d");
  desk.write("plan.md", theirs);
  await expect(desk.flag).toContainText("changed on disk while you edited");
  await desk.shows(lines("my a", "my b", "c", "d"));

  await desk.press("Control+s", "Control+s");
  await expect(desk.flag).toContainText("In 1 marked place");
  await desk.shows(lines("my a", "my b", "their c", "d"));
  await expect(desk.text).toBeFocused();
  await desk.press("Control+s");
  await review(page, "editor-merge");
  expect(desk.read("plan.md")).toBe(theirs);

  const later = lines("a", "their b", "their c", "their d").replaceAll("\n", "\r\n");
  await nextSave(page, (route) => {
    desk.write("plan.md", later);
    return route.fallback();
  });
  await desk.button("Save merged").click();
  await expect(desk.flag).toContainText("changed on disk again. In 1 marked place");
  await expect(desk.pane.locator(".clash")).toHaveText("their b");
  expect(desk.read("plan.md")).toBe(later);

  await desk.button("Take the disk's lines").last().press("Enter");
  await page.emulateMedia({ colorScheme: "dark" });
  await page.setViewportSize({ width: 390, height: 700 });
  await review(page, "editor-merge-phone");
  await desk.button("Save merged").click();
  await desk.holds("plan.md", `my ${later}`);
  await expect(desk.flag).toBeHidden();
  await expect(desk.text).toBeFocused();
});

test("a file that was deleted or turned binary is not written over unasked", async ({ page, desk }) => {
  await desk.edit("gone.txt", "text");
  await desk.type("my ");
  await nextSave(page, (route) => {
    rmSync(desk.path("gone.txt"));
    return route.fallback();
  });
  await desk.press("Control+s");
  await expect(desk.flag).toContainText("deleted or moved");
  expect(existsSync(desk.path("gone.txt"))).toBe(false);

  await nextSave(page, (route) => {
    desk.write("gone.txt", "\0new");
    return route.fallback();
  });
  await desk.button("Save it again").click();
  await expect(desk.flag).toContainText("not text that can be merged");
  expect(desk.read("gone.txt")).toBe("\0new");
  await desk.button("Replace it").click();
  await page.getByRole("dialog").getByRole("button", { name: "Replace" }).click();
  await desk.holds("gone.txt", "my text");

  rmSync(desk.path("gone.txt"));
  await desk.button("Save it again").click();
  await expect(desk.flag).toBeHidden();
  expect(desk.read("gone.txt")).toBe("my text");
});

test("a tab in the background loses its warning when its file comes back", async ({ desk }) => {
  await desk.edit("back.txt", "text");
  rmSync(desk.path("back.txt"));
  await expect(desk.tab("back.txt")).toHaveAttribute("title", /changed on disk/);
  await desk.edit("other.txt", "other");
  desk.write("back.txt", "text");
  await expect(desk.tab("back.txt")).not.toHaveAttribute("title", /changed on disk/);
});

test("text typed during a save, or whose save fails, stays unsaved and whole", async ({ page, desk }) => {
  await desk.edit("slow.txt", "");
  await desk.type("1");
  await nextSave(page, async (route) => {
    await page.keyboard.insertText("2");
    await route.fallback();
  });
  await desk.press("Control+s");
  await desk.holds("slow.txt", "1");
  await expect(desk.tab("slow.txt")).toContainText("unsaved");

  const json = { code: "disk_full", message: "the disk is full" };
  await nextSave(page, (route) => route.fulfill({ status: 507, json }));
  await desk.press("Control+s");
  await expect(desk.flag).toContainText("Not saved. The disk is full. Your text is still here.");
  await nextSave(page, (route) => route.abort());
  await desk.button("Try again").click();
  await expect(desk.flag).toContainText("The server did not answer");
  desk.write("slow.txt", "1", 0o444);
  await desk.button("Try again").click();
  await expect(desk.flag).toContainText(/read-only|permission/i);
  await desk.shows("12");

  desk.write("slow.txt", "1");
  await desk.button("Try again").click();
  await desk.holds("slow.txt", "12");
  await expect(desk.flag).toBeHidden();
});

test("lines from a merge that was put off never count as the user's", async ({ page, desk }) => {
  const text = (first: string, last: string) => `${first}\n----\n${last}`;
  await desk.edit("later.txt", text("a", "b"));
  await desk.type("my ");
  desk.write("later.txt", text("a", "agent"));
  await desk.button("Merge").click();
  await desk.button("Not now").click();
  await page.reload();
  await desk.shows(text("my a", "agent"));
  desk.write("later.txt", text("a", "b"));
  await desk.text.press("Control+s");
  await expect(desk.flag).toContainText("combined on the right");
  await desk.press("Control+s");
  await desk.holds("later.txt", text("my a", "b"));
});

test("a shell that ends, or a restart, leaves the keyboard with the editor", async ({
  page,
  desk,
  term,
  carrel,
  session,
}) => {
  const tabs = page.locator("#pane-terminal").getByRole("tab");
  await page.getByRole("button", { name: "New terminal" }).click();
  await expect(tabs).toHaveCount(2);
  await term.prompt();
  await term.run(`until [ -e ${session.id} ]; do sleep 0.05; done; exit`);
  await desk.edit("keys.txt", "");
  carrel.write(session.id, "");
  await expect(tabs).toHaveCount(1);
  await desk.type("one");
  await carrel.api("POST", `sessions/${session.id}/restart`, {});
  await expect(page.getByRole("status", { name: "Connection" })).toHaveText("Connected");
  await term.prompt();
  await expect(desk.text).toBeFocused();
  await desk.shows("one");
});
