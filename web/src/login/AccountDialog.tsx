import "./login.css";
import { KeyRound, Monitor, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import { useAction, useLoad } from "../api/hooks";
import { api } from "../api/http";
import type { APIToken } from "../protocol.gen";
import { Copyable } from "../ui/Copyable";
import { Dialog, openDialog } from "../ui/Dialog";
import { IconButton } from "../ui/IconButton";
import { InlineError } from "../ui/Message";
import { TextField } from "../ui/TextField";
import { Timestamp } from "../ui/Timestamp";
import { signOutEverywhere } from "./account";
import { RevokeDialog, titleOf } from "./RevokeDialog";

function Credential({ token, revoke }: { token: APIToken; revoke(): void }) {
  const { kind, current, expiresAt } = token;
  const title = titleOf(token);
  return (
    <li class="row">
      {kind === "login" ? <Monitor /> : <KeyRound />}
      <span class="grow clip">{title}</span>
      <span class="muted">
        until <Timestamp at={expiresAt} />
      </span>
      <IconButton icon={Trash2} label={`Revoke: ${title}`} disabled={current} onClick={revoke} />
    </li>
  );
}

/** Lists every login and token that can act as the user. */
export function AccountDialog() {
  const { value: tokens, error } = useLoad(api.tokens);
  const back = () => openDialog(<AccountDialog />);
  return (
    <Dialog title="Logins and tokens">
      {!tokens && !error && <p>Loading…</p>}
      <ul class="credentials">
        {tokens?.toReversed().map((token) => (
          <Credential
            key={token.id}
            token={token}
            revoke={() => openDialog(<RevokeDialog token={token} all={tokens} done={back} />)}
          />
        ))}
      </ul>
      <InlineError error={error} />
      <footer class="row">
        <button type="button" class="plain" onClick={() => openDialog(<EverywhereDialog />)}>
          Sign out everywhere…
        </button>
        <button type="button" class="primary" onClick={() => openDialog(<NewTokenDialog />)}>
          New API token…
        </button>
      </footer>
    </Dialog>
  );
}

const DAYS = [7, 30, 90, 365];

function NewTokenDialog() {
  const [name, setName] = useState("");
  const [days, setDays] = useState(90);
  const [secret, setSecret] = useState<string>();
  const { busy, error, run } = useAction();
  if (secret) {
    return (
      <Dialog title="Your new API token">
        <p>
          Copy it now, since it is not shown again. Programs read it from <code>CARREL_TOKEN</code>. Keep it
          out of sandboxes: whoever holds it can approve a sandbox's requests.
        </p>
        <Copyable label="API token" text={secret} />
      </Dialog>
    );
  }
  const make = () => run(async () => setSecret((await api.newToken({ name: name.trim(), days })).token));
  return (
    <Dialog
      title="New API token"
      action={{ label: "Create token", disabled: busy || !name.trim(), run: make }}
    >
      <TextField label="What it is for" value={name} set={setName} maxLength={128} required />
      <label class="field">
        Valid for
        <select value={days} onChange={(event) => setDays(Number(event.currentTarget.value))}>
          {DAYS.map((n) => (
            <option key={n} value={n}>
              {n} days
            </option>
          ))}
        </select>
      </label>
      <InlineError error={error} />
    </Dialog>
  );
}

function EverywhereDialog() {
  const [tokens, setTokens] = useState(true);
  const { busy, error, run } = useAction();
  const go = () => run(() => signOutEverywhere(tokens));
  return (
    <Dialog
      title="Sign out everywhere?"
      action={{ label: "Sign out", danger: true, disabled: busy, run: go }}
    >
      <p>This signs out every browser, this one too. Your sessions and their programs keep running.</p>
      <label class="row">
        <input
          type="checkbox"
          checked={tokens}
          onChange={(event) => setTokens(event.currentTarget.checked)}
        />
        Also revoke my API tokens, which a stolen login could have made
      </label>
      <InlineError error={error} />
    </Dialog>
  );
}
