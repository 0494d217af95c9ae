import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { IdentityProvider } from "../testing/provider";
import { checkAccessibility, expect, test } from "../testing/test";

test("a real OIDC provider signs in only those on the list, and each sees only their own", async ({
  page,
  browser,
  launch,
}) => {
  const provider = new IdentityProvider();
  const folder = mkdtempSync(join(tmpdir(), "carrel-oidc-"));
  writeFileSync(join(folder, "secret"), `${provider.secret}\n`);
  try {
    const carrel = await launch({
      CARREL_LOGIN_OIDC_ISSUER: await provider.listen(),
      CARREL_LOGIN_OIDC_CLIENT_ID: "carrel",
      CARREL_LOGIN_OIDC_CLIENT_SECRET_FILE: join(folder, "secret"),
      CARREL_LOGIN_USERS: "*@example.com",
      CARREL_LOG_LEVEL: "debug",
    });
    provider.register(`${carrel.url}/auth/callback`);
    const heading = (name: string, tab = page) => expect(tab.getByRole("heading", { name })).toBeVisible();
    const press = (name: string, tab = page) => tab.getByRole("button", { name, exact: true }).click();
    async function signIn(email: string, button = "Sign in", tab = page) {
      await press(button, tab);
      await tab.getByLabel("Email").fill(email);
      await press("Continue", tab);
    }
    const answers: string[] = [];
    page.on("request", (request) => request.url().includes("/auth/callback") && answers.push(request.url()));

    await page.goto(carrel.url);
    await signIn("");
    await heading("The login was cancelled");
    await signIn("someone@example.com.example.org");
    await heading("This account may not use Carrel");
    await checkAccessibility(page, "login-not-listed");
    await signIn("unverified@example.com", "Use another account");
    await heading("Your email address is not verified");
    await signIn("Someone@Example.com", "Use another account");
    await heading("No sessions yet");
    await page.goto(`${carrel.url}/s/${carrel.ready.session}`);
    await heading("There is no such session");

    const other = await browser.newPage();
    await test.step("the provider's answer is no use to another browser", async () => {
      await other.goto(answers.at(-1) ?? "");
      await heading("The login took too long", other);
    });
    await test.step("a login comes back to the page that asked for it", async () => {
      await other.goto(`${carrel.url}/activity`);
      await signIn("someone@example.com", "Sign in", other);
      await expect(other.getByText("The OIDC provider vouched for the user")).toHaveCount(2);
    });

    await press("Settings");
    await press("Logins and tokens");
    await press("New API token…");
    await page.getByLabel("What it is for").fill("<b>a script</b>");
    await press("Create token");
    const token = await page.getByRole("textbox", { name: "API token" }).inputValue();
    const me = () => fetch(`${carrel.ready.url}/api/me`, { headers: { authorization: `Bearer ${token}` } });
    expect(await (await me()).json()).toMatchObject({ user: "someone@example.com" });
    await press("Close");
    await press("Settings");
    await press("Logins and tokens");
    await expect(page.getByRole("dialog").getByRole("listitem")).toHaveText([
      /^A browser/,
      /^This/,
      /^<b>a s/,
    ]);
    await checkAccessibility(page, "logins-and-tokens");
    await press("Sign out everywhere…");
    await press("Sign out");
    await heading("You are signed out");
    await other.reload();
    await heading("You are signed out", other);
    expect((await me()).status).toBe(401);
    await other.close();
    for (const secret of [provider.secret, token, new URL(answers.at(-1) ?? "").searchParams.get("code")])
      expect(carrel.log).not.toContain(secret);
  } finally {
    provider.close();
    rmSync(folder, { recursive: true });
  }
});
