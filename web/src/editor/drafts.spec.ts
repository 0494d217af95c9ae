import type { Page } from "@playwright/test";
import { test } from "../testing/desk";
import { expect } from "../testing/test";

/** Returns the stored drafts, after merging `change` into each. */
function stored(page: Page, change?: object): Promise<{ raw: string; format: number }[]> {
  return page.evaluate(async (change) => {
    const result = <T>(request: IDBRequest<T>) =>
      new Promise<T>((done) => request.addEventListener("success", () => done(request.result)));
    const database = await result(indexedDB.open("carrel.drafts"));
    const store = database.transaction("drafts", "readwrite").objectStore("drafts");
    for (const key of change ? await result(store.getAllKeys()) : [])
      store.put({ ...(await result(store.get(key))), ...change }, key);
    const all = await result(store.getAll());
    database.close();
    return all;
  }, change);
}

const texts = async (page: Page) => (await stored(page)).map(({ raw }) => raw).sort();

test("a reload keeps the tabs, the place, the unsaved text and what it started from", async ({
  page,
  desk,
}) => {
  const long = Array.from({ length: 300 }, (_, i) => `line ${i + 1}\r\n`).join("");
  await desk.edit("other.txt", "other");
  await desk.edit("long.txt", long);
  await desk.press("Control+g");
  await desk.type("200\n");
  await expect(desk.text).toBeFocused();
  await desk.type("my ");
  await page.reload();
  await expect(desk.pane.getByRole("tab")).toHaveText(["other.txt", "long.txt, unsaved"]);
  await expect(desk.text.getByText("my line 200")).toBeInViewport();
  await expect(desk.status).toContainText("Ln 200, Col 4");

  const address = page.url();
  await page.goto("about:blank");
  desk.write("long.txt", `theirs\r\n${long}`);
  await page.goto(address);
  await desk.button("Merge").click();
  await expect(desk.flag).toContainText("combined on the right");
  await desk.button("Save merged").click();
  await desk.holds("long.txt", `theirs\r\n${long.replace("line 200", "my line 200")}`);
  await expect.poll(() => texts(page)).toEqual([]);
});

test("two windows keep their own drafts, and those of closed ones are recovered", async ({ page, desk }) => {
  await desk.edit("shared.txt", "text");
  await desk.type("first ");
  await expect.poll(() => texts(page)).toEqual(["first text"]);
  const second = await desk.another();
  await expect(second.page.locator(".xterm")).toBeVisible();
  await second.open("shared.txt");
  await expect(second.text).toBeFocused();
  await second.press("Home");
  await second.type("second ");
  await expect.poll(() => texts(page)).toEqual(["first text", "second text"]);
  await page.reload();
  await desk.shows("first text");
  await second.shows("second text");

  // Closed with no warning to the page, as in a crash.
  await second.page.close();
  await page.reload();
  await expect(desk.pane.getByRole("tab")).toHaveText([
    "shared.txt, unsaved",
    "shared.txt (recovered), unsaved",
  ]);
  await expect(desk.text).toBeVisible();
  const one = await desk.text.innerText();
  await desk.tab("recovered").click();
  await desk.shows(one === "first text" ? "second text" : "first text");
});

test("a newer Carrel's draft is left alone, and a storage failure is told", async ({ page, desk }) => {
  await desk.edit("kept.txt", "text");
  await desk.type("x");
  await expect.poll(() => texts(page)).toEqual(["xtext"]);
  await stored(page, { format: 2 });
  await page.reload();
  await expect(page.getByText("A newer Carrel has stored unsaved text")).toBeVisible();
  await desk.shows("text");

  await page.evaluate(() => {
    IDBObjectStore.prototype.put = () => {
      throw new DOMException("full", "QuotaExceededError");
    };
  });
  await desk.text.press("y");
  await expect(desk.flag).toContainText("will not survive a reload. The browser's storage is full.");
  const asked = page.waitForEvent("dialog");
  await page.close({ runBeforeUnload: true });
  await (await asked).dismiss();
  await desk.press("Control+s");
  await expect(desk.flag).toBeHidden();
  expect(await stored(page)).toMatchObject([{ format: 2, raw: "xtext" }]);
});
