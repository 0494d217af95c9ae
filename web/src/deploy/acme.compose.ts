import { spawn } from "node:child_process";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { expect } from "@playwright/test";
import { HOST, httpRequest, listen } from "./client";
import { IDE, NO_PREVIEW, test } from "./stack";

test("ACME gets the wildcard certificate by a DNS challenge, and keeps it @full", async ({ stack }) => {
  const { certFile, keyFile } = stack.authority.issue("pebble", `IP:${HOST}`);
  const pebble = {
    listenAddress: `${HOST}:14000`,
    managementListenAddress: `${HOST}:15000`,
    certificate: certFile,
    privateKey: keyFile,
  };
  const off = ["-http01=", "-https01=", "-tlsalpn01=", "-doh="];
  const servers = [
    spawn("pebble-challtestsrv", [`-dnsserver=${HOST}:8053`, `-management=${HOST}:8055`, ...off], {
      stdio: "ignore",
    }),
    spawn(
      "pebble",
      ["-config", stack.input("pebble.json", JSON.stringify({ pebble })), `-dnsserver=${HOST}:8053`],
      {
        env: { ...process.env, PEBBLE_VA_NOSLEEP: "1", PEBBLE_WFE_NONCEREJECT: "0" },
        stdio: "ignore",
      },
    ),
  ];
  try {
    // The DNS provider's API, which takes only a password that Compose has left as it was.
    const password = 'a$HOME $$ #"c';
    const provider = createServer(async (request, reply) => {
      if (request.headers.authorization !== `Basic ${btoa(`carrel:${password}`)}`)
        return reply.writeHead(401).end();
      const { fqdn, value } = (await json(request)) as Record<string, string>;
      const body = JSON.stringify({ host: fqdn, value });
      if (request.url === "/present")
        await httpRequest(`http://${HOST}:8055/set-txt`, { method: "POST", body });
      return reply.end();
    });
    const credentials = [
      `HTTPREQ_ENDPOINT=http://${await listen(provider)}`,
      "HTTPREQ_USERNAME=carrel",
      `HTTPREQ_PASSWORD=${password}`,
      "LEGO_DISABLE_CNAME_SUPPORT=true",
    ];
    let ca = "";
    await expect(async () => {
      ca = (await stack.request(`https://${HOST}:15000/roots/0`, { servername: "" })).body;
    }).toPass({ timeout: 20_000 });
    await stack.setup({
      cert: "",
      key: "",
      "acme-dns": "httpreq",
      "acme-env": stack.input("dns.env", credentials.join("\n")),
      "acme-server": `https://${HOST}:14000/dir`,
      "acme-ca": stack.authority.root.certFile,
    });
    // The test's name server has no NS records, by which Traefik would see the challenge spread.
    const settings = join(stack.dir, "traefik/traefik.yml");
    const edit = "$&\n        propagation: { disableChecks: true }";
    writeFileSync(settings, readFileSync(settings, "utf8").replace('provider: "httpreq"', edit));
    await stack.up();

    const served = () =>
      expect(async () => {
        expect((await httpRequest(`${IDE}/healthz`, { ca })).status).toBe(200);
        expect((await httpRequest(NO_PREVIEW, { ca })).headers["content-type"]).toContain("text/html");
      }).toPass({ timeout: 90_000 });
    await served();
    expect(statSync(join(stack.data, "acme/acme.json")).mode & 0o777).toBe(0o600);
    for (const server of servers) server.kill();
    await stack.compose("up", "-d", "--force-recreate", "--no-deps", "traefik");
    await served();
  } finally {
    for (const server of servers) server.kill();
  }
});
