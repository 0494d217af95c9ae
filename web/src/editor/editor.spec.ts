import { execFileSync } from "node:child_process";
import { readFileSync, truncateSync } from "node:fs";
import { MaxEditable } from "../protocol.gen";
import { test } from "../testing/desk";
import { expect, review } from "../testing/test";

const SAMPLE = `// Greets whoever asks.
export function greet(name: string, times = 2): string {
    const words = \`Hello, \${name}\`;
    return words.repeat(times);
}
`;

test("typing, finding, replacing and saving", async ({ page, desk }) => {
  const scripts = () =>
    page.evaluate(
      () => performance.getEntriesByType("resource").filter(({ name }) => /\/text-.*js$/.test(name)).length,
    );
  expect(await scripts()).toBe(0);
  await desk.edit("greet.ts", SAMPLE);
  expect(await scripts()).toBe(1);
  await expect(desk.status).toContainText(/Ln 1, Col 1.*4 spaces.*LF.*UTF-8.*TypeScript/);
  await expect(desk.text.getByText("export", { exact: true })).toHaveCSS("color", "rgb(144, 64, 173)");

  await desk.press("Control+g");
  await desk.type("4:5\n");
  await expect(desk.status).toContainText("Ln 4, Col 5");
  await expect(desk.text).toBeFocused();
  await desk.press("Tab", "Control+f");
  await desk.type("words\n");
  await expect(desk.pane.getByRole("search")).toContainText("2 of 2");
  await desk.pane.getByLabel("Replace with").fill("line");
  await review(page, "editor-find");
  await desk.button("Replace all").click();
  await desk.press("Escape");
  await expect(desk.tab("greet.ts")).toContainText("unsaved");
  await desk.press("Control+s");
  await desk.holds("greet.ts", SAMPLE.replaceAll("words", "line").replace("return", "    return"));
  await expect(desk.tab("greet.ts")).not.toContainText("unsaved");

  await desk.press("Shift+Home", "Escape", "Tab");
  await expect(desk.text).not.toBeFocused();
  await expect(desk.tab("greet.ts")).not.toContainText("unsaved");
  await page.emulateMedia({ colorScheme: "dark" });
  await review(page, "editor-dark");
});

test("each tab has its own history, and closing asks about unsaved text", async ({ page, desk }) => {
  await desk.edit("a/100% #1.txt", "first");
  await desk.type("A");
  await desk.edit("b/100% #1.txt", "second");
  await desk.type("B");
  await desk.tab("#1.txt · a").click();
  await expect(desk.text).toBeFocused();
  await desk.press("Control+z");
  await desk.shows("first");
  await desk.press("Control+y", "Control+Shift+s");
  await desk.holds("a/100% #1.txt", "Afirst");
  await desk.holds("b/100% #1.txt", "Bsecond");

  const closeWith = async (answer: string) => {
    await expect(desk.text).toBeFocused();
    await desk.type("x");
    await desk.pane.getByRole("tab", { selected: true }).getByTitle("Close").click();
    await page.getByRole("dialog").getByRole("button", { name: answer, exact: true }).click();
  };
  await closeWith("Cancel");
  await closeWith("Save");
  await desk.holds("a/100% #1.txt", "Axxfirst");
  await desk.shows("Bsecond");
  await closeWith("Don't save");
  await expect(desk.pane).toContainText("No file is open");
  await page.reload();
  await desk.open("b/100% #1.txt");
  await desk.shows("Bsecond");
});

test("the selected tab stays in view when its pane narrows", async ({ page, desk }) => {
  for (const name of ["first", "second", "third"]) await desk.edit(`the-${name}-file.txt`, name);
  await page.getByRole("button", { name: "Show the debugger" }).click();
  await expect(desk.tab("first")).not.toBeInViewport();
  await expect(desk.tab("third").getByTitle("Close")).toBeInViewport();
});

test("a save keeps the BOM, each line's ending and the missing final newline", async ({ desk }) => {
  await desk.edit("mixed.txt", "\ufeffone\r\ntwo\nthree\r\nfour\rfive");
  await expect(desk.status).toContainText(/Mixed \(CRLF\).*UTF-8 with BOM/);
  await desk.type("zero\n");
  await desk.press("ArrowDown", "Control+Shift+k", "Control+z", "End");
  await desk.type("!");
  await desk.press("Control+s");
  await desk.holds("mixed.txt", "\ufeffzero\r\none\r\ntwo!\nthree\r\nfour\rfive");
});

test("what cannot be edited says what it is, and is left as it was", async ({ page, desk }) => {
  const latin = Buffer.from("café", "latin1");
  await desk.edit("latin.txt", latin);
  await expect(desk.flag).toContainText("shown as Latin-1");
  await desk.type("x");
  await desk.press("Control+s");
  await desk.shows("café");

  desk.write("locked.txt", "locked", 0o444);
  await desk.open("locked.txt");
  await expect(desk.flag).toContainText("permissions do not allow writing");

  const program = Buffer.from([0x7f, 0x45, 0, 1, 0xff]);
  desk.write("program", program);
  await desk.open("program");
  await expect(desk.pane).toContainText("This file is not text");
  const download = page.waitForEvent("download");
  await desk.button("Download (5 B)").click();
  expect(readFileSync(await (await download).path())).toEqual(program);

  desk.write("pipe", "");
  await desk.open("pipe");
  await expect(desk.text).toBeFocused();
  truncateSync(desk.path("pipe"), MaxEditable + 1);
  await expect(desk.pane).toContainText("too large to open");
  execFileSync("mkfifo", [desk.path("fifo")]);
  execFileSync("mv", [desk.path("fifo"), desk.path("pipe")]);
  await expect(desk.pane).toContainText("pipe (FIFO)");
  expect(readFileSync(desk.path("latin.txt"))).toEqual(latin);
});

test("a line of megabytes can be edited and wrapped", async ({ desk }) => {
  const line = "f(1);".repeat(400_000);
  await desk.edit("min.js", line);
  await expect(desk.status).toContainText("too large to colour");
  await desk.press("Control+End");
  await desk.type("z");
  await desk.button("Word wrap").click();
  await expect(desk.text).toHaveClass(/lineWrapping/);
  await desk.press("Control+s");
  await expect.poll(() => desk.read("min.js") === `${line}z`).toBe(true);
});

test("images are shown, and a project's SVG and HTML never run as the IDE", async ({ page, desk }) => {
  const image = desk.pane.locator("img");
  desk.write("shot.PNG", await page.screenshot());
  await desk.open("shot.PNG");
  await expect(desk.pane).toContainText("1100 × 680");
  const width = async () => (await image.boundingBox())?.width;
  expect(await width()).toBeLessThan(600);
  await review(page, "editor-image");
  await desk.button("Actual size").click();
  await expect.poll(width).toBe(1100);
  desk.write("shot.PNG", "not a picture");
  await expect(desk.pane).toContainText("cannot be shown");

  const script = "<script>localStorage.ran = 1</script>";
  await desk.edit("page.html", script);
  await desk.shows(script);
  desk.write("art.svg", `<svg xmlns="http://www.w3.org/2000/svg"\nwidth="40" height="30">${script}</svg>`);
  await desk.open("art.svg");
  await expect(desk.pane).toContainText("40 × 30");
  await expect(image).toHaveAttribute("src", /^data:image\/svg\+xml/);
  await desk.button("Edit as text").click();
  await desk.text.focus();
  await desk.press("ArrowDown", ...Array(7).fill("ArrowRight"), "1");
  await desk.button("Edit as text").click();
  await expect(desk.pane).toContainText("140 × 30");
  expect(await page.evaluate(() => localStorage.ran)).toBeUndefined();
});
