import { useAction } from "../api/hooks";
import { api } from "../api/http";
import type { APIToken } from "../protocol.gen";
import { Dialog } from "../ui/Dialog";
import { InlineError } from "../ui/Message";
import { account } from "./account";

export function titleOf({ kind, name, current }: APIToken): string {
  const browser = current ? "This browser" : `A browser ${name}`;
  return { login: browser, mcp: `MCP: ${name}`, "mcp-read": `MCP, read-only: ${name}` }[kind] ?? name;
}

/** Returns the other tokens that are revoked along with token. */
function dependents(token: APIToken, all: APIToken[]): APIToken[] {
  const found = [token];
  for (const { id } of found)
    found.push(...all.filter(({ parent, current }) => parent === id && (!current || token.endsCurrent)));
  return found.slice(1);
}

/** Asks for confirmation, listing everything that the revocation ends. */
export function RevokeDialog({ token, all, done }: { token: APIToken; all: APIToken[]; done(): void }) {
  const { busy, error, run } = useAction();
  const others = dependents(token, all);
  async function revoke() {
    await api.revokeToken(token.id);
    if (token.endsCurrent) account.value = { kind: "out" };
    else done();
  }
  const label = token.endsCurrent ? "Revoke and sign out" : "Revoke";
  return (
    <Dialog
      title={`Revoke “${titleOf(token)}”?`}
      action={{ label, danger: true, disabled: busy, run: () => run(revoke) }}
    >
      <p>
        It stops working at once
        {others.length > 0 ? ", and so do the logins and tokens that were created with it:" : "."}
      </p>
      {others.length > 0 && (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, and must do so by keyboard.
        <ul class="credentials" aria-label="Also revoked" tabIndex={0}>
          {others.map((other) => (
            <li key={other.id} class="row">
              <span class="clip">{titleOf(other)}</span>
            </li>
          ))}
        </ul>
      )}
      {token.endsCurrent ? (
        <p class="problem">This browser is signed out too. You will need a new login to come back.</p>
      ) : (
        <p class="muted">This browser stays signed in.</p>
      )}
      <InlineError error={error} />
    </Dialog>
  );
}
