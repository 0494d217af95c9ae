import { useState } from "preact/hooks";
import { useAction } from "../api/hooks";
import { count } from "../files/count";
import { NameList } from "../files/NameList";
import { nameOf, printable } from "../files/paths";
import type { GitChange } from "../protocol.gen";
import { closeDialog, Dialog } from "../ui/Dialog";
import { InlineError } from "../ui/Message";
import { TextField } from "../ui/TextField";
import type { Changes } from "./changes";

/**
 * Discards the changes as they were when the dialog opened. The server refuses if any file has changed since.
 */
export function DiscardDialog({ changes, seen }: { changes: Changes; seen: readonly GitChange[] }) {
  const { busy, error, run } = useAction();
  const deleted = seen.filter(({ kind }) => kind === "untracked" || kind === "added").length;
  const subject =
    seen.length === 1 && seen[0] ? `“${printable(nameOf(seen[0].path))}”` : count(seen.length, "file");
  const discard = () => run(() => changes.refreshAfter(changes.git.discard(seen)).then(closeDialog));
  return (
    <Dialog
      title={`Discard the changes to ${subject}?`}
      action={{ label: "Discard", danger: true, disabled: busy || error?.code === "changed", run: discard }}
    >
      {seen.length > 1 && <NameList names={seen.map(({ path }) => path)} />}
      <p>
        {deleted > 0 && `This deletes ${count(deleted, "untracked file")}. `}
        Staged changes are kept. Git has no copy of the unstaged changes.
      </p>
      <InlineError error={error} />
    </Dialog>
  );
}

/** Asks whether a retried commit should include the newer content of its staged files. */
export function RestageDialog({ changes, paths, done }: { changes: Changes; paths: string[]; done(): void }) {
  const { busy, error, run } = useAction();
  function commit() {
    closeDialog();
    done();
  }
  const stage = () => run(() => changes.refreshAfter(changes.git.stage({ paths })).then(commit));
  return (
    <Dialog
      title="Stage the newer changes?"
      action={{ label: "Stage and commit", disabled: busy, run: stage }}
      secondary={{ label: "Commit as staged", run: commit }}
    >
      <p>The last try made no commit, and these files have changed since they were staged:</p>
      <NameList names={paths} />
      <InlineError error={error} />
    </Dialog>
  );
}

export function IdentityDialog({ changes, done }: { changes: Changes; done(): void }) {
  const [name, setName] = useState("");
  const [email, setEmail] = useState("");
  const { busy, error, run } = useAction();
  const save = () =>
    run(async () => {
      if (!email.includes("@")) throw new Error("An email address has an @ in it.");
      await changes.git.identify({ name: name.trim(), email: email.trim() });
      closeDialog();
      done();
    });
  return (
    <Dialog title="Who is committing?" action={{ label: "Save and commit", disabled: busy, run: save }}>
      <TextField label="Name" value={name} set={setName} maxLength={256} required />
      <TextField label="Email" value={email} set={setEmail} maxLength={256} required />
      <p class="muted">They are kept in the sandbox's ~/.gitconfig.</p>
      <InlineError error={error} />
    </Dialog>
  );
}
