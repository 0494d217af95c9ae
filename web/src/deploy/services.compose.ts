import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { httpRequest } from "./client";
import { DOMAIN, IDE, NO_PREVIEW, run, test } from "./stack";

test("each service is hardened, and holds only what it needs @full", async ({ stack }) => {
  await stack.deploy();
  const { dir, data } = stack;
  const socket = process.env.DOCKER_HOST?.replace("unix://", "");
  const expected = {
    check: { user: "0:0", capabilities: ["DAC_READ_SEARCH"], network: "none", mounts: [`${dir} ro`] },
    "socket-proxy": {
      user: "0:0",
      capabilities: ["CHOWN", "DAC_OVERRIDE"],
      network: "none",
      mounts: [`${dir} ro`, `${data} rw`, `${socket} ro`],
    },
    server: {
      user: "60768:60768",
      capabilities: [],
      network: "carrel_default",
      mounts: [`${dir} ro`, `${data}/state rw`, `${data}/links rw`, `${data}/run ro`],
    },
    traefik: {
      user: "60769:60769",
      capabilities: [],
      network: "carrel_default",
      mounts: [`${dir}/traefik ro`, `${data}/acme rw`],
    },
  };
  expect((await stack.compose("config", "--services")).split("\n").sort()).toEqual(
    Object.keys(expected).sort(),
  );
  for (const [service, wanted] of Object.entries(expected)) {
    await test.step(service, async () => {
      const { Config, HostConfig, Mounts, State } = await stack.inspect(service);
      expect(Config.User).toBe(wanted.user);
      expect(HostConfig).toMatchObject({
        ReadonlyRootfs: true,
        Privileged: false,
        CapDrop: ["ALL"],
        NetworkMode: wanted.network,
        PidMode: "",
        MemorySwap: HostConfig.Memory,
        LogConfig: { Config: { "max-size": "10m", "max-file": "5" } },
      });
      expect(HostConfig.SecurityOpt).toContain("no-new-privileges:true");
      expect((HostConfig.CapAdd ?? []).map((name: string) => name.replace("CAP_", ""))).toEqual(
        wanted.capabilities,
      );
      for (const limit of ["Memory", "PidsLimit", "NanoCpus"])
        expect(HostConfig[limit], limit).toBeGreaterThan(0);
      expect(Object.keys(HostConfig.PortBindings ?? {})).toEqual(
        service === "traefik" ? ["8080/tcp", "8443/tcp"] : [],
      );
      const mounts: { Source: string; Destination: string; RW: boolean }[] = Mounts;
      expect(mounts.map((m) => `${m.Source} ${m.RW ? "rw" : "ro"}`).sort()).toEqual(wanted.mounts.sort());
      expect(mounts.filter((m) => m.Source !== m.Destination)).toEqual([]);
      if (service === "check") return expect(State).toMatchObject({ Status: "exited", ExitCode: 0 });

      expect(State.Health.Status).toBe("healthy");
      expect(HostConfig.RestartPolicy.Name).toBe("unless-stopped");
      const kernel = readFileSync(`/proc/${State.Pid}/status`, "utf8");
      expect(kernel).toMatch(/^NoNewPrivs:\t1\nSeccomp:\t2$/m);
      expect(kernel).toMatch(service === "socket-proxy" ? /^CapBnd:\t0+3$/m : /^CapBnd:\t0+$/m);
    });
  }
  for (const file of ["traefik/key.pem", "acme.env"]) {
    const read = stack.compose("exec", "server", "carrel", "serve", "--config", join(dir, file));
    await expect(read, `the server reads ${file}`).rejects.toThrow("permission denied");
  }
});

test("only HTTPS is served, with HSTS, and metrics stay private @full", async ({ stack }) => {
  await stack.deploy();
  for (const origin of [IDE, NO_PREVIEW]) {
    const plain = await httpRequest(`${origin.replace("https", "http")}/a?b=c`);
    expect(plain).toMatchObject({ status: 301, headers: { location: `${origin}/a?b=c` } });
    const { headers } = await stack.request(origin);
    expect(headers["strict-transport-security"]).toBe("max-age=31536000; includeSubDomains");
  }
  expect((await stack.request("/readyz")).status).toBe(200);
  const old = { minVersion: "TLSv1", maxVersion: "TLSv1.1", ciphers: "DEFAULT@SECLEVEL=0" } as const;
  await expect(stack.request("/", old)).rejects.toThrow("alert protocol version");
  await expect(stack.request("https://other.test", { rejectUnauthorized: false })).rejects.toThrow(
    "unrecognized name",
  );
  for (const host of ["localhost", `other.${DOMAIN}`]) {
    expect(await stack.request("/", { headers: { host } })).toMatchObject({
      status: 404,
      body: "404 page not found\n",
    });
  }

  const server = (await stack.inspect("server")).NetworkSettings.Networks.carrel_default.IPAddress;
  expect((await httpRequest(`http://${server}:9680/metrics`, { host: server })).body).toContain(
    "# HELP carrel_",
  );
  expect((await stack.request("/metrics")).body).not.toContain("# HELP");
  await expect(httpRequest(`http://${DOMAIN}:9680/metrics`)).rejects.toThrow("ECONNREFUSED");
});

test("the operator's commands work on the host @full", async ({ stack }) => {
  await stack.deploy();
  expect(await stack.carrel("doctor")).toContain(
    "the server (uid 60768) reaches Docker only through the socket proxy",
  );
  await stack.carrel("receipts", "verify");
  const { id } = await stack.session("operator");
  const authorization = `Bearer ${await stack.carrel("token", "--user", "operator", "--session", id)}`;
  await stack.carrel("key", "rotate");
  await stack.compose("restart", "server");
  await stack.up();
  expect((await stack.request("/api/me", { headers: { authorization } })).status).toBe(200);
  await stack.carrel("key", "rotate", "--leaked");
  await stack.compose("restart", "server");
  await stack.up();
  expect((await stack.request("/api/me", { headers: { authorization } })).status).toBe(401);
  await stack.carrel("session", "rm", id, "--user", "operator");
});

test("a backup made on the host is restored under the running services @full", async ({ stack }) => {
  await stack.deploy();
  const { id } = await stack.session("restorer");
  const shell = (command: string) =>
    stack.carrel("exec", "-n", "--user", "restorer", "--session", id, "--", "sh", "-c", command);
  const archive = join(stack.root, "backup.tar.gz");
  await shell("echo before >note");
  await stack.carrel("backup", archive);
  await shell("echo after >note");
  await stack.carrel("project", "add", "--name", "later", "--user", "restorer");
  await stack.carrel("restore", archive);
  await expect(() => stack.carrel("health", "--ready")).toPass({ timeout: 60_000 });
  expect(await shell("cat note && echo again >note")).toBe("before");
  expect(await stack.carrel("project", "ls", "--user", "restorer")).not.toContain("later");
  await stack.carrel("receipts", "verify");
});

test("with a secret missing or unfit, nothing starts @full", async ({ stack }) => {
  await stack.setup({
    "client-ca": stack.authority.root.certFile,
    "oidc-issuer": "https://login.carrel.test",
    "oidc-client-id": "carrel",
    "oidc-client-secret-file": stack.input("oidc", "made-up"),
    allow: "alice",
  });
  await stack.compose("down");
  const secrets = ["jwt-secret", "oidc-client-secret", "traefik/key.pem", "traefik/client-ca.pem"];
  for (const [name, content] of [...secrets.map((name) => [name]), ["jwt-secret", "short"]] as string[][]) {
    const path = join(stack.dir, `${name}`);
    renameSync(path, `${path}.aside`);
    if (content) writeFileSync(path, content);
    await expect(stack.up()).rejects.toThrow(`"check" didn't complete successfully`);
    expect(await stack.compose("logs", "check")).toContain(
      content ? "must be at least 32" : `${path}: no such file`,
    );
    for (const service of ["socket-proxy", "server", "traefik"])
      expect((await stack.inspect(service)).State.Status, service).toBe("created");
    renameSync(`${path}.aside`, path);
  }
  await stack.up();

  // After a reboot the engine starts each container itself, with no check before it.
  const secret = join(stack.dir, "jwt-secret");
  renameSync(secret, `${secret}.aside`);
  await run("docker", "restart", (await stack.inspect("server")).Id);
  await expect.poll(() => stack.compose("logs", "server")).toContain("cannot read jwt_secret_file");
  renameSync(`${secret}.aside`, secret);
  await stack.compose("down");
});
