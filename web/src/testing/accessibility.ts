import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { expect, type Page } from "@playwright/test";
import type Axe from "axe-core";

declare const axe: typeof Axe;

const AXE_PATH = createRequire(import.meta.url).resolve("axe-core/axe.min.js");

/**
 * Runs every axe rule on the whole page, and fails on any serious or critical violation.
 * If SCREENSHOTS names a folder, it also saves a picture there.
 */
export async function checkAccessibility(page: Page, name: string): Promise<void> {
  const folder = process.env.SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`), animations: "disabled" });
  // Axe is injected once per page load. A second run on the same copy costs about half as much.
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(readFileSync(AXE_PATH, "utf8"));
  const violations = await page.evaluate(async () => {
    // The only iframes hold previewed apps, which are not Carrel's pages.
    const options = { iframes: false, preload: false, selectors: false };
    const results = await axe.run({ ...options, resultTypes: ["violations"] });
    return results.violations
      .filter(({ impact }) => impact === "serious" || impact === "critical")
      .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
  });
  expect(violations, `axe violations in the state "${name}"`).toEqual([]);
}
