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

export { checkAccessibility } from "./accessibility";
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
      // A spare sandbox would be started and never used. The shared server does use its spares.
      const carrel = new Carrel({ CARREL_SESSIONS_SPARES: "0", ...settings });
      servers.push(carrel);
      return carrel.start();
    });
    for (const carrel of servers) {
      await info.attach("server log", { body: carrel.log });
      await carrel.dispose();
    }
  },
});
