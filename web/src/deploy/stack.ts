import { execFile } from "node:child_process";
import { chmodSync, copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { test as base } from "@playwright/test";
import { Authority } from "./authority";
import { httpRequest, type Reply, type RequestOptions } from "./client";

export const DOMAIN = "ide.carrel.test";
export const IDE = `https://${DOMAIN}`;
/** An address that Traefik routes as a preview, but that belongs to no session. */
export const NO_PREVIEW = `https://3000-0123456789abcdef.${DOMAIN}`;

/** Runs a program, and returns its output. A failure's message has its errors. */
export async function run(program: string, ...args: string[]): Promise<string> {
  const options = { cwd: "/", timeout: 150_000, maxBuffer: 64 << 20 };
  return (await promisify(execFile)(program, args, options)).stdout.trim();
}

/** A deployment, made and run as docs/guide/team.md says, by a carrel that has no checkout. */
export class Stack {
  readonly root = mkdtempSync(join(tmpdir(), "carrel stack-"));
  readonly dir = join(this.root, "etc");
  readonly data = join(this.root, "data");
  readonly binary = join(this.root, "carrel");
  readonly inputs = join(this.root, "inputs");
  readonly authority: Authority;
  private readonly defaultFlags: Record<string, string>;

  constructor() {
    chmodSync(this.root, 0o755);
    mkdirSync(this.inputs);
    copyFileSync(process.env.CARREL_BIN ?? "", this.binary);
    this.authority = new Authority(this.inputs, "authority");
    const { certFile, keyFile } = this.authority.issue("site", `DNS:${DOMAIN}`, `DNS:*.${DOMAIN}`);
    const off = ["acme-dns", "client-ca", "oidc-issuer", "forward-auth"].map((flag) => [flag, ""]);
    this.defaultFlags = {
      ...Object.fromEntries(off),
      dir: this.dir,
      "data-dir": this.data,
      domain: DOMAIN,
      cert: certFile,
      key: keyFile,
    };
  }

  /** Writes a file of the operator's, and returns its path. */
  input(name: string, content: string): string {
    writeFileSync(join(this.inputs, name), content);
    return join(this.inputs, name);
  }

  /** Runs setup with these flags, and with those of any earlier test turned off. */
  async setup(flags: Record<string, string> = {}): Promise<void> {
    const all = Object.entries({ ...this.defaultFlags, ...flags }).map(
      ([flag, value]) => `--${flag}=${value}`,
    );
    await run(this.binary, "setup", "--force", ...all);
  }

  async up(): Promise<void> {
    await this.compose("up", "-d", "--wait");
  }

  async deploy(flags: Record<string, string> = {}): Promise<void> {
    await this.setup(flags);
    await this.up();
  }

  compose(...args: string[]): Promise<string> {
    return run("docker-compose", "--project-directory", this.dir, ...args);
  }

  /** Runs an operator's command on the host. */
  carrel(...args: string[]): Promise<string> {
    return run(this.binary, "--config", join(this.dir, "config.yaml"), ...args);
  }

  async inspect(service: string) {
    return JSON.parse(
      await run("docker", "inspect", await this.compose("ps", "--all", "--quiet", service)),
    )[0];
  }

  /** Makes a request through Traefik, trusting only the operator's certificate authority. */
  request(address: string, options: RequestOptions = {}): Promise<Reply> {
    return httpRequest(new URL(address, IDE).href, { ca: this.authority.root.cert, ...options });
  }

  /** Gives a user a project and a running session. */
  async session(user: string): Promise<{ id: string; folder: string; link: string }> {
    const project = JSON.parse(
      await this.carrel("project", "add", "--name", "notes", "--user", user, "--json"),
    );
    const id = await this.carrel("session", "new", project.id, "--user", user);
    const link = await this.carrel("token", "login", "--user", user, "--session", id);
    return { id, folder: project.path, link };
  }

  async dispose(): Promise<void> {
    await this.compose("down");
    const sandboxes = await run("docker", "ps", "--all", "--quiet", "--filter", "label=carrel.installation");
    if (sandboxes) await run("docker", "rm", "--force", ...sandboxes.split("\n"));
    rmSync(this.root, { recursive: true });
  }
}

export const test = base.extend<{ logs: undefined }, { stack: Stack }>({
  stack: [
    // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's needs from this pattern.
    async ({}, use) => {
      const stack = new Stack();
      await stack.setup();
      await use(stack);
      await stack.dispose();
    },
    { scope: "worker", timeout: 120_000 },
  ],
  logs: [
    async ({ stack }, use, info) => {
      await use(undefined);
      if (info.status !== info.expectedStatus) console.log(await stack.compose("logs", "--tail", "20"));
    },
    { auto: true },
  ],
});
