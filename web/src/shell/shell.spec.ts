import { checkAccessibility, expect, test } from "../testing/test";

const COLOURS = String.raw`for c in 31 32 33 34 35 36 90 91 92 93 94 95 96; do printf "\e[%sm colour " $c; done; printf '\e[0m\n'`;

test("both themes pass axe, and reach the terminal and its programs", async ({ page, term, carrel }) => {
  await term.run(COLOURS);
  await term.shows(/( colour ){13}/);
  await checkAccessibility(page, "light");
  await page.getByRole("button", { name: "Settings" }).click();
  await page.getByRole("button", { name: "dark" }).click();
  await expect(page.locator(".xterm-rows")).toHaveCSS("color", "rgb(221, 225, 228)");
  await checkAccessibility(page, "dark-settings");
  await page.getByRole("button", { name: "Keyboard shortcuts" }).click();
  await expect(page.getByRole("dialog")).toContainText("Leave the terminal");
  await checkAccessibility(page, "dark-shortcuts");
  await page.keyboard.press("Escape");

  await term.host.click();
  await term.record("background", String.raw`printf '\e]11;?\a'`);
  await expect.poll(() => carrel.read("background")).toContain("rgb:1414/1717/1a1a");
  await page.reload();
  await expect(page.locator("body")).toHaveCSS("background-color", "rgb(20, 23, 26)");
});

test("the keyboard alone leaves the terminal, reaches the header and comes back", async ({ page, term }) => {
  const { keyboard } = page;
  await expect(term.input).toBeFocused();
  await term.maximize();
  await keyboard.press("Control+Shift+L");
  await expect(page.getByRole("tab")).toBeFocused();
  await expect(page.getByRole("tab")).toHaveCSS("outline-style", "solid");
  await keyboard.press("Shift+Tab");
  await keyboard.press("Enter");
  await expect(page.getByRole("button", { name: "system" })).toBeVisible();
  await keyboard.press("Tab");
  await keyboard.press("ArrowDown");
  await expect(page.getByRole("button", { name: "light" })).toBeFocused();
  await keyboard.press("Escape");
  await expect(page.getByRole("button", { name: "Settings" })).toBeFocused();
  await keyboard.press("Tab");
  await keyboard.press("F2");
  await keyboard.type("build\n");
  await expect(page.getByRole("tab", { name: "build" })).toBeFocused();
  await keyboard.press("Enter");
  await expect(term.input).toBeFocused();
});

test.describe("on a phone", () => {
  test.use({ viewport: { width: 360, height: 640 }, hasTouch: true, isMobile: true, colorScheme: "dark" });

  test("the page fits, a finger scrolls, and the extra keys type", async ({ page, term, carrel }) => {
    await term.run("seq -f 'line %g' 100");
    await term.shows("line 100");
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
    await expect(page.locator(".xterm-screen")).toBeInViewport({ ratio: 1 });
    await checkAccessibility(page, "phone");

    const rows = page.locator(".xterm-rows");
    await expect(rows).not.toContainText("line 55");
    const cdp = await page.context().newCDPSession(page);
    await cdp.send("Input.dispatchTouchEvent", { type: "touchStart", touchPoints: [{ x: 30, y: 120 }] });
    for (let y = 150; y <= 510; y += 30) {
      await cdp.send("Input.dispatchTouchEvent", { type: "touchMove", touchPoints: [{ x: 30, y }] });
    }
    await cdp.send("Input.dispatchTouchEvent", { type: "touchEnd", touchPoints: [] });
    await expect(rows).toContainText("line 55");

    await term.record("touch");
    for (const name of ["Esc", "Tab", "Up", "Ctrl", "Left", "Ctrl"]) {
      await page.getByRole("toolbar").getByRole("button", { name }).tap();
    }
    await page.keyboard.type("cc");
    await expect.poll(() => carrel.read("touch")).toBe("\x1b\t\x1b[A\x1b[1;5D\x03c");
  });
});
