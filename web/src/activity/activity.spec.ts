import { checkAccessibility, expect, openTerminal, test } from "../testing/test";

test("a burst of denied hosts raises an alert, and the Activity page filters the receipts", async ({
  page,
  launch,
}) => {
  const carrel = await launch({ CARREL_EGRESS_RULES: '{host: "*.no.test", deny: true}' });
  const term = await openTerminal(page, carrel.ready.login_url);
  await term.run("curl -s 'http://host[1-120].no.test/' >/dev/null; echo $((6 * 7))-done");
  await term.shows("42-done");
  // Simulate returning to the tab, to avoid waiting for the next poll.
  await page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
  await expect(page.getByText("Sandboxes were refused 20 connections")).toBeVisible();
  await page.getByRole("button", { name: "1 alert" }).click();
  await expect(page.getByRole("list", { name: "Alerts" })).toContainText("host20.no.test");
  await expect(page.getByRole("button", { name: "1 alert" })).toBeHidden();

  const rows = page.getByRole("list", { name: "Receipts" }).getByRole("listitem");
  await page.getByLabel("Verdict").selectOption("Denied");
  await expect(rows).toHaveCount(100);
  await page.getByRole("button", { name: "Show older" }).click();
  await expect(rows).toHaveCount(120);
  await page.getByLabel("Search the receipts").fill("HOST11");
  await expect(rows).toHaveCount(11);
  await page.getByLabel("Search the receipts").fill("host119 denied session notes");
  await expect(rows).toHaveCount(1);
  await page.getByLabel("Action").selectOption("Logins");
  await expect(page.getByRole("heading", { name: "No receipt matches" })).toBeVisible();
  await page.getByLabel("Search the receipts").fill("");
  await page.getByLabel("Verdict").selectOption("Any verdict");
  await page.getByLabel("Time").selectOption("Last hour");
  await expect(rows).toContainText([/a login link/i, /the user asked/i]);
  await page.getByLabel("Action").selectOption("Any action");
  await page.getByLabel("Search the receipts").fill("container.start project notes");
  await expect(rows.first()).toContainText(/container\.start.*project notes/);
  await checkAccessibility(page, "activity");
  await page.getByRole("button", { name: "Back to the session" }).click();
  await term.shows("42-done");
});
