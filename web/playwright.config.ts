import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig } from "@playwright/test";

function onPath(...names: string[]): string | undefined {
  const folders = (process.env.PATH ?? "").split(delimiter);
  return names.flatMap((name) => folders.map((dir) => join(dir, name))).find(existsSync);
}

const chromium = process.env.CHROMIUM ?? onPath("chromium", "chromium-browser");
if (!chromium) throw new Error("The browser tests need chromium on PATH, or its full path in CHROMIUM.");
// The same engine with no browser window around it, which opens a page for about half the CPU time.
const headlessShell = process.env.CHROMIUM ?? onPath("chromium-headless-shell") ?? chromium;
// These tests back a security promise, or depend on how a browser treats cookies, other sites and permissions.
const needsChromium = /\b(agent|console|inject|login|preview)\/\S+\.spec\.ts|@security/;

// Each new window would otherwise start renderers that no test uses: for its address bar, and a spare.
const UNUSED_FEATURES = ["WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"];

function launchOptions(browser: string, ...args: string[]) {
  return {
    executablePath: join(import.meta.dirname, "src/testing/chromium.sh"),
    env: { ...process.env, CHROMIUM: browser, DISABLE_FEATURES: UNUSED_FEATURES.join(",") },
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
      ...args,
    ],
  };
}

export const common = defineConfig({
  testDir: "src",
  testMatch: "*.spec.ts",
  forbidOnly: true,
  // With a third worker, two cores stay busy while a test waits for a timer or a poll.
  workers: 3,
  timeout: 60_000,
  expect: { timeout: 15_000 },
  reporter: process.env.PLAYWRIGHT_JSON_OUTPUT_FILE ? [["list"], ["json"]] : "list",
  use: {
    viewport: { width: 1100, height: 680 },
    actionTimeout: 15_000,
    // A spinner would be composited in software, 60 times a second.
    contextOptions: { reducedMotion: "reduce" },
    screenshot: "only-on-failure",
    launchOptions: launchOptions(chromium),
  },
});

export default defineConfig(common, {
  projects: [
    { name: "chromium", grep: needsChromium },
    {
      name: "headless-shell",
      grepInvert: needsChromium,
      use: {
        // The limit keeps each page in its first renderer process, instead of starting a second when it navigates.
        launchOptions: launchOptions(headlessShell, "--renderer-process-limit=1"),
      },
    },
  ],
});
