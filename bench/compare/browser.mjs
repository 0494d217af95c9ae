// Opens an IDE in a new Chromium, prints what it took to reach a prompt, and
// keeps the page open until its input ends.
//
//   node browser.mjs CHROMIUM '{"url": …, "password": …}'
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";

const { chromium } = createRequire(new URL("../../web/", import.meta.url))("@playwright/test");
const { url, password } = JSON.parse(process.argv[3]);

const browser = await chromium.launch({
  executablePath: process.argv[2],
  args: ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost"],
});
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
page.setDefaultTimeout(90_000);

// A locator polls too seldom to give a precise time.
const shows = (selector, wanted = "") =>
  page.waitForFunction(
    ([selector, wanted]) => document.querySelector(selector)?.textContent.includes(wanted),
    [selector, wanted],
    { polling: 10 },
  );

try {
  if (password) await page.request.post(new URL("/login", url).href, { form: { password }, maxRedirects: 0 });
  let bytes = 0;
  const devtools = await page.context().newCDPSession(page);
  devtools.on("Network.loadingFinished", ({ encodedDataLength }) => {
    bytes += encodedDataLength;
  });
  await devtools.send("Network.enable");
  await page.waitForTimeout(1000); // Chromium's own start is not the page's.

  const began = performance.now();
  await page.goto(url, { waitUntil: "commit" });
  if (password) {
    // code-server starts with no terminal.
    await shows(".monaco-workbench .part.statusbar");
    await page.keyboard.press("Control+Backquote");
  }
  await shows(".xterm-rows", "$");
  const took = { millis: performance.now() - began, bytes };

  await page.locator(".xterm-helper-textarea").first().focus();
  await page.keyboard.type("echo $((6*7))-works\n");
  await shows(".xterm-rows", "42-works");
  console.log(JSON.stringify(took));

  await text(process.stdin);
  // Leaving the page lets code-server end what it started for it.
  await page.goto("about:blank");
} finally {
  await browser.close();
}
