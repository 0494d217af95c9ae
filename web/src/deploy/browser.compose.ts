import { readFileSync, statSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { PreviewPage } from "../testing/previews";
import { checkAccessibility, expect, openTerminal } from "../testing/test";
import { HOST, listen } from "./client";
import { IDE, run, test } from "./stack";

test("a browser reaches a terminal and a hot-reloading preview @full", async ({ page, stack }) => {
  await stack.deploy();
  const { folder, link } = await stack.session("alice");
  const { uid, gid } = statSync(folder);
  await run("cp", "-RP", `${join(import.meta.dirname, "../../fixtures/vite")}/.`, folder);
  await run("chown", "-Rh", `${uid}:${gid}`, folder);
  const visited: URL[] = [];
  page.on("request", (request) => visited.push(new URL(request.url())));

  const term = await openTerminal(page, link);
  await term.run("echo uid=$(id -u); npm run dev");
  await term.shows("uid=1000");
  const previews = new PreviewPage(page);
  await previews.choose(5173);
  await previews.heading("Hello");
  await expect(previews.entries).toContainText(["[vite] connected."]);
  const counter = previews.app.getByRole("button");
  await counter.click();

  await page.getByRole("treeitem", { name: "src" }).click();
  await page.getByRole("treeitem", { name: "title.js" }).dblclick();
  await expect(page.locator(".cm-content")).toBeFocused();
  await page.keyboard.press("Control+a");
  await page.keyboard.insertText('export const title = "Through Traefik";');
  await page.keyboard.press("Control+s");
  await previews.heading("Through Traefik");
  await expect(counter).toHaveText("Clicked 1 times");
  expect(await previews.run(() => location.origin)).toMatch(/^https:\/\/5173-\w{16}\.ide\.carrel\.test$/);
  await checkAccessibility(page, "compose");

  const entries = visited.filter((url) => url.pathname.startsWith("/__carrel/enter"));
  const tickets = entries
    .flatMap((url) => [...url.searchParams.values()])
    .filter((value) => value.length > 20);
  expect(tickets).not.toEqual([]);
  const logs = await stack.compose("logs");
  expect(logs).toContain(`"RequestHost":"${entries[0]?.host}"`);
  const cookies = (await page.context().cookies()).map(({ value }) => value);
  for (const secret of [...tickets, ...cookies]) expect(logs).not.toContain(secret);
});

test("a terminal outlasts a restart of the server, and a change of image and login @full", async ({
  page,
  stack,
}) => {
  await stack.deploy();
  const term = await openTerminal(page, (await stack.session("bob")).link);
  await term.run("kept=41; echo set-$kept");
  await term.shows("set-41");
  const answers = async (sum: number) => {
    await expect(async () => {
      await term.input.focus();
      await term.run(`echo sum-$((kept + ${sum - 41}))`);
      await expect.poll(() => term.text(), { timeout: 2_000 }).toContain(`sum-${sum}`);
    }).toPass({ timeout: 60_000 });
  };
  const before = await stack.inspect("server");
  await stack.compose("restart", "server");
  expect((await stack.inspect("server")).State.Pid).not.toBe(before.State.Pid);
  await answers(42);

  // The host gains a root, so the image changes as at an upgrade. Only that root vouches for the provider.
  const provider = createServer(stack.authority.issue("provider", `IP:${HOST}`), (_, reply) => {
    const endpoints = { authorization_endpoint: `${issuer}/authorize`, token_endpoint: `${issuer}/token` };
    reply.setHeader("content-type", "application/json");
    reply.end(JSON.stringify({ issuer, jwks_uri: `${issuer}/keys`, ...endpoints }));
  });
  const issuer = `https://${await listen(provider)}`;
  const withRoot = 'mount --bind "$0" /etc/ssl/certs/ca-certificates.crt && exec "$@"';
  await run(
    ...["unshare", "--mount", "sh", "-c", withRoot, stack.authority.root.certFile, stack.binary, "setup"],
    ...["--dir", stack.dir, "--oidc-issuer", issuer, "--oidc-client-id", "carrel", "--allow", "bob"],
    ...["--oidc-client-secret-file", stack.input("oidc", "made-up")],
  );
  await stack.up();
  expect((await stack.inspect("server")).Image).not.toBe(before.Image);
  await answers(43);
  const next = new URL((await stack.request("/auth/start")).headers.location ?? "", IDE);
  expect(next.origin + next.pathname).toBe(`${issuer}/authorize`);
  expect(next.searchParams.get("redirect_uri")).toBe(`${IDE}/auth/callback`);
});

test("an upload and a WebSocket outlast Traefik's usual minute @full", async ({ page, stack }) => {
  await stack.deploy();
  const { id, folder, link } = await stack.session("carol");
  const term = await openTerminal(page, link);
  await page.reload();
  const socket = await page.waitForEvent("websocket");
  await term.prompt();
  const seconds = 70;
  async function* trickle() {
    for (let sent = 0; sent < seconds; sent++) yield sleep(1000, "x".repeat(16 << 10));
  }
  const token = await stack.carrel("token", "api", "--user", "carol");
  const reply = await stack.request(`/api/sessions/${id}/file?path=slow`, {
    method: "PUT",
    headers: { authorization: `Bearer ${token}`, "if-match": "*" },
    body: trickle(),
  });
  expect(reply.status, reply.body).toBe(200);
  expect(readFileSync(join(folder, "slow")).length).toBe(seconds * (16 << 10));
  expect(socket.isClosed()).toBe(false);
});
