import { renameSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { Authority } from "./authority";
import { HOST, httpRequest, listen, type Reply } from "./client";
import { DOMAIN, IDE, NO_PREVIEW, run, test } from "./stack";

const cookieOf = (reply: Reply) => reply.headers["set-cookie"]?.[0]?.split(";")[0];

test("forward-auth logs a user in, and forged headers do not @full", async ({ page, stack }) => {
  const asked: (string | undefined)[] = [];
  // The service treats the cookie "sso" as a login, and an empty "sso=" as an anonymous guest whom it admits.
  const service = createServer((request, reply) => {
    asked.push(request.url);
    const name = request.headers.cookie?.match(/\bsso=([^;]*)/)?.[1];
    reply.writeHead(name === undefined ? 401 : 200, name ? { "remote-user": name } : {}).end();
  });
  const path = "/verify?text={{env}}$HOME'`";
  await stack.deploy({
    "forward-auth": `http://${await listen(service)}${path}`,
    "forward-auth-header": "Remote-User",
    allow: "*@example.com",
  });

  await page.context().addCookies([{ name: "sso", value: "dana@example.com", url: IDE }]);
  await page.goto(`${IDE}/auth/start`);
  expect(await page.evaluate(async () => (await (await fetch("/api/me")).json()).user)).toBe(
    "dana@example.com",
  );
  expect(asked[0]).toBe(path);

  const forged = { "remote-user": "dana@example.com", "x-forwarded-for": "203.0.113.9" };
  const start = (cookie: string, path = "/auth/start") =>
    stack.request("/", { path, headers: { ...forged, cookie } });
  expect((await start("other=1")).status).toBe(401);
  expect((await start("sso=")).headers.location).toBe("/login?error=no_identity");
  expect((await start("sso=eve@elsewhere.test")).headers.location).toBe("/login?error=not_listed");
  for (const path of ["/auth/start", "/%61uth/start", "/auth%2Fstart", "//auth/start", "/x/../auth/start"])
    expect(cookieOf(await start("other=1", path)), path).toBeUndefined();
  expect((await stack.request("/api/me", { headers: forged })).status).toBe(401);

  const headers = { cookie: cookieOf(await start("sso=erin@example.com")) };
  expect(JSON.parse((await stack.request("/api/me", { headers })).body).user).toBe("erin@example.com");
  const logins = JSON.parse((await stack.request("/api/tokens", { headers })).body);
  expect(logins).toMatchObject([{ name: `from ${HOST}, by the proxy` }]);

  // From the host itself, around Traefik.
  const server = (await stack.inspect("server")).NetworkSettings.Networks.carrel_default.IPAddress;
  const direct = await httpRequest(`http://${server}:7680/auth/start`, {
    host: server,
    headers: { ...forged, host: DOMAIN },
  });
  expect(direct.headers.location).toBe("/login?error=no_identity");
  expect(await stack.carrel("receipts", "ls", "--json")).not.toContain("203.0.113.9");

  // Even with the check taken off its route, the header does not pass.
  await run("sed", "-i", "/middlewares: .identify./d", join(stack.dir, "traefik/routes.yml"));
  await stack.compose("restart", "traefik");
  await stack.up();
  expect((await start("other=1")).headers.location).toBe("/login?error=no_identity");
});

test("mutual TLS admits only the clients of the operator's authority @full", async ({ stack }) => {
  const clients = new Authority(stack.inputs, "clients");
  await stack.deploy({ "client-ca": clients.root.certFile });
  const [laptop, untrusted] = [clients.issue("laptop"), stack.authority.issue("stranger")];
  for (const origin of [IDE, NO_PREVIEW]) {
    expect((await stack.request(origin, laptop)).headers["content-type"]).toContain("text/html");
    await expect(stack.request(origin)).rejects.toThrow("certificate required");
    await expect(stack.request(origin, untrusted)).rejects.toThrow(/unknown ca|certificate required/);
  }
  for (const servername of ["", `other.${DOMAIN}`, "other.test"])
    await expect(stack.request("/", { servername, rejectUnauthorized: false })).rejects.toThrow("alert");

  // After a reboot Traefik starts with no check before it.
  const file = join(stack.dir, "traefik/client-ca.pem");
  renameSync(file, `${file}.aside`);
  await run("docker", "restart", (await stack.inspect("traefik")).Id);
  await expect
    .poll(async () => (await stack.inspect("traefik")).State.Health.Status, { timeout: 30_000 })
    .toBe("healthy");
  for (const origin of [IDE, NO_PREVIEW])
    await expect(stack.request(origin, { rejectUnauthorized: false })).rejects.toThrow(
      /alert|socket|ECONNRESET/,
    );
  renameSync(`${file}.aside`, file);
});
