import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { enter, expect, review, test } from "../testing/test";

test("the Timeline names each checkpoint truly, and fits a phone", async ({ page, launch }) => {
  const carrel = await launch({ CARREL_CHECKPOINTS_INTERVAL: "off" });
  const take = (body: object) => carrel.api("POST", `sessions/${carrel.ready.session}/checkpoints`, body);
  await take({ ifChanged: true });
  mkdirSync(join(carrel.project, "node_modules"));
  await take({ ifChanged: true });
  await take({
    label: "Make the settings page remember which of its tabs was open, and add a test for that",
  });
  mkdirSync(join(carrel.project, "src/components/settings/tabs"), { recursive: true });
  carrel.write("src/components/settings/tabs/RememberedTabs.stories.tsx", "1");
  await page.emulateMedia({ colorScheme: "dark" });
  await enter(page, carrel.ready.login_url);
  await page.setViewportSize({ width: 360, height: 700 });
  await page.getByRole("button", { name: "Timeline" }).click();
  const timeline = page.getByRole("region", { name: "Timeline" });
  await timeline.getByRole("button", { name: "Make the settings page" }).click();
  await expect(timeline.getByRole("button", { name: "RememberedTabs.stories.tsx, added" })).toBeVisible();
  await review(page, "timeline-phone");
  await expect(timeline.getByRole("button", { name: "The first checkpoint" })).toHaveCount(1);
  await expect(timeline.getByRole("button", { name: "Delete this checkpoint" })).toBeInViewport({ ratio: 1 });
  await timeline.getByRole("button", { name: /^Restore src/ }).click();
  await expect(page.getByRole("dialog")).toContainText("it is deleted");
  await review(page, "timeline-phone-restore");
  await expect(page.getByRole("dialog").getByRole("button", { name: "Restore" })).toBeInViewport({
    ratio: 1,
  });
});
