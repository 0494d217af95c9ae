import { join } from "node:path";
import { AxeBuilder } from "@axe-core/playwright";
import {
  type BrowserContext,
  type BrowserContextOptions,
  test as base,
  expect,
  type Page,
} from "@playwright/test";
import type { Session } from "../protocol.gen";
import { Carrel } from "./carrel";
import { SocketProxy } from "./socket";
import { TerminalPage } from "./terminal";

export { expect };

interface Fixtures {
  /** A new session on the shared server. */
  session: Session;
  /** The page, signed in, at a prompt in that session. */
  term: TerminalPage;
  /** Proxies the page's WebSocket. List it before term, so that it is installed before the page loads. */
  socket: SocketProxy;
  /** Opens the session in another browser. */
  device(options?: BrowserContextOptions): Promise<TerminalPage>;
  /** Starts a server for this test alone, with settings from the environment. */
  launch(settings?: Record<string, string>): Promise<Carrel>;
}

/** Collects uncaught errors and Content-Security-Policy violations. */
function collectErrors(context: BrowserContext): string[] {
  const errors: string[] = [];
  context.on("weberror", (error) => errors.push(error.error().stack ?? error.error().message));
  context.on("console", (message) => {
    if (/Content.Security.Policy/i.test(message.text())) errors.push(message.text());
  });
  return errors;
}

/** Opens an address that leads to a terminal, and waits for its prompt. */
export async function openTerminal(page: Page, url: string): Promise<TerminalPage> {
  await page.goto(url);
  const term = new TerminalPage(page);
  await term.prompt();
  return term;
}

/** Checks the page as it stands with axe. With SCREENSHOTS set to a folder, it also saves a picture. */
export async function checkAccessibility(page: Page, name: string): Promise<void> {
  const folder = process.env.SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`), animations: "disabled" });
  const { violations } = await new AxeBuilder({ page })
    .setLegacyMode()
    .options({ preload: false, resultTypes: ["violations"] })
    .analyze();
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  expect(
    serious.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`)),
  ).toEqual([]);
}

export const test = base.extend<Fixtures, { carrel: Carrel }>({
  carrel: [
    // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's needs from this pattern.
    async ({}, use) => {
      const carrel = new Carrel();
      try {
        await use(await carrel.start());
      } finally {
        await carrel.dispose();
      }
    },
    { scope: "worker" },
  ],
  context: async ({ context }, use) => {
    const errors = collectErrors(context);
    await use(context);
    expect(errors).toEqual([]);
  },
  session: async ({ carrel }, use) => {
    const session = await carrel.newSession("main");
    await use(session);
    await carrel.api("DELETE", `sessions/${session.id}`);
  },
  socket: async ({ page }, use) => use(await SocketProxy.install(page)),
  term: async ({ page, carrel, session }, use) => {
    await use(await openTerminal(page, await carrel.loginLink(session.id)));
  },
  device: async ({ browser, carrel, session }, use) => {
    const opened: [BrowserContext, string[]][] = [];
    await use(async (options) => {
      const context = await browser.newContext(options);
      opened.push([context, collectErrors(context)]);
      const page = await context.newPage();
      await page.goto(await carrel.loginLink(session.id));
      return new TerminalPage(page);
    });
    for (const [context] of opened) await context.close();
    expect(opened.flatMap(([, errors]) => errors)).toEqual([]);
  },
  // biome-ignore lint/correctness/noEmptyPattern: as above.
  launch: async ({}, use, info) => {
    const servers: Carrel[] = [];
    await use((settings) => {
      const carrel = new Carrel(settings);
      servers.push(carrel);
      return carrel.start();
    });
    for (const carrel of servers) {
      await info.attach("server log", { body: carrel.log });
      await carrel.dispose();
    }
  },
});
