import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig } from "@playwright/test";

function onPath(...names: string[]): string | undefined {
  const folders = (process.env.PATH ?? "").split(delimiter);
  return names.flatMap((name) => folders.map((dir) => join(dir, name))).find(existsSync);
}

const whole = process.env.CHROMIUM ?? onPath("chromium", "chromium-browser");
if (!whole) throw new Error("The browser tests need chromium on PATH, or its full path in CHROMIUM.");
// The same engine with no window around it, which starts a test in a third of the time.
const light = process.env.CHROMIUM ?? onPath("chromium-headless-shell") ?? whole;
// These back a security promise, or depend on how a browser treats cookies, other sites and permissions.
const needWhole = /src\/(agent|console|inject|login|preview)\/.*\.spec\.ts$|(editor|tree)\.spec\.ts$/;

const args = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

export const common = defineConfig({
  testDir: "src",
  testMatch: "*.spec.ts",
  forbidOnly: true,
  workers: 2,
  timeout: 60_000,
  expect: { timeout: 15_000 },
  reporter: process.env.PLAYWRIGHT_JSON_OUTPUT_FILE ? [["list"], ["json"]] : "list",
  use: {
    viewport: { width: 1100, height: 680 },
    actionTimeout: 15_000,
    screenshot: "only-on-failure",
    launchOptions: { executablePath: whole, args },
  },
});

export default defineConfig(common, {
  projects: [
    { name: "whole", testMatch: needWhole },
    { name: "light", testIgnore: needWhole, use: { launchOptions: { executablePath: light, args } } },
  ],
});
