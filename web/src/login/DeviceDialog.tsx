import { useLoad } from "../api/hooks";
import { api } from "../api/http";
import { Copyable } from "../ui/Copyable";
import { Dialog } from "../ui/Dialog";
import { InlineError } from "../ui/Message";

/** Makes a login link for another browser. */
export function DeviceDialog({ session }: { session?: string }) {
  const { value: link, error } = useLoad(() => api.loginLink(session));
  const until = link && new Date(link.expiresAt).toLocaleTimeString([], { timeStyle: "short" });
  const local = link && /(^|\.)localhost$|^127\.|^\[::1\]$/.test(new URL(link.url).hostname);
  return (
    <Dialog title="Sign in another device">
      <InlineError error={error} />
      {!link && !error && <p>Making a link…</p>}
      {link && (
        <>
          <p>Whoever opens this link is signed in as you. It works once, until {until}.</p>
          <Copyable label="Login link" text={link.url} />
          {local && (
            <p>
              This address works only on the computer that runs Carrel. For other devices, put Carrel behind a
              reverse proxy and set <code>public_url</code>.
            </p>
          )}
        </>
      )}
    </Dialog>
  );
}
