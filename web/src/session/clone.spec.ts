import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFile, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Session } from "../protocol.gen";
import { checkAccessibility, expect, openTerminal, test } from "../testing/test";

test("a repository is cloned into a new project", async ({ page, launch }) => {
  // Git can also clone from a static file server.
  const dir = mkdtempSync(join(tmpdir(), "carrel-forge-"));
  writeFileSync(join(dir, "hello.txt"), "hello");
  const script =
    "git init -q; git add .; git -c user.name=T -c user.email=t@example.invalid commit -qm start; git update-server-info";
  execFileSync("sh", ["-ec", script], { cwd: dir, env: { PATH: process.env.PATH, HOME: dir } });
  const forge = createServer(({ url = "" }, response) =>
    readFile(
      join(dir, new URL(url, "http://forge").pathname.replace("/tools.git", ".git")),
      (error, content) => response.writeHead(error ? 404 : 200).end(content),
    ),
  ).listen(0, "127.0.0.1");
  await once(forge, "listening");
  const to = `127.0.0.1:${(forge.address() as AddressInfo).port}`;
  const carrel = await launch({ CARREL_EGRESS_RULES: `{host: forge.test, to: "${to}"}` });
  await openTerminal(page, carrel.ready.login_url);

  await page.keyboard.press("Control+Shift+P");
  await page.keyboard.insertText("clone");
  await page.keyboard.press("Enter");
  const address = page.getByLabel("Address of the repository");
  for (const [url, problem] of [
    ["git@forge.test:tools.git", "https address"],
    ["http://forge.test/absent", "not found"],
  ] as const) {
    await address.fill(url);
    await address.press("Enter");
    await expect(page.getByRole("dialog").getByRole("alert")).toContainText(problem);
  }
  await checkAccessibility(page, "clone");
  await address.fill("http://forge.test/tools.git");
  await address.press("Enter");
  await expect(page).toHaveTitle("tools · Carrel");
  await expect(page.getByRole("treeitem", { name: "hello.txt" })).toBeVisible();
  expect((await carrel.api<Session[]>("GET", "sessions")).filter(({ warning }) => warning)).toEqual([]);
  forge.close();
  rmSync(dir, { recursive: true });
});
