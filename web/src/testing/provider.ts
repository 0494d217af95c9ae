import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const FORM =
  '<!doctype html><form method="post"><input name="login" aria-label="Email"><button>Continue</button></form>';

/** A real OpenID Connect provider on loopback. It accepts any user name, and requires PKCE. */
export class IdentityProvider {
  readonly secret = "a made-up client secret";
  private readonly server = createServer();

  async listen(): Promise<string> {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    return this.issuer;
  }

  private get issuer(): string {
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
  }

  /** Registers Carrel as the only client, and starts serving. */
  register(redirect: string): void {
    const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
    const provider = new Provider(this.issuer, {
      clients: [{ client_id: "carrel", client_secret: this.secret, redirect_uris: [redirect] }],
      jwks: { keys: [privateKey.export({ format: "jwk" })] },
      cookies: { keys: ["made up"] },
      pkce: { required: () => true },
      // The library's own login pages fetch fonts from the internet.
      features: { devInteractions: { enabled: false } },
      ttl: { AccessToken: 60, Grant: 600, IdToken: 60, Interaction: 600, Session: 600 },
      claims: { email: ["email", "email_verified"] },
      findAccount: (_, id) => ({
        accountId: id,
        claims: () => ({ sub: id, email: id, email_verified: !id.startsWith("unverified") }),
      }),
    });
    const answer = provider.callback();
    this.server.on("request", async (request: IncomingMessage, response: ServerResponse) => {
      if (!request.url?.startsWith("/interaction/")) return answer(request, response);
      if (request.method === "GET") return response.setHeader("content-type", "text/html").end(FORM);
      const accountId = new URLSearchParams(await text(request)).get("login");
      if (!accountId) return provider.interactionFinished(request, response, { error: "access_denied" });
      const grant = new provider.Grant({ accountId, clientId: "carrel" });
      grant.addOIDCScope("openid email");
      const result = { login: { accountId }, consent: { grantId: await grant.save() } };
      return provider.interactionFinished(request, response, result);
    });
  }

  close(): void {
    this.server.close().closeAllConnections();
  }
}
