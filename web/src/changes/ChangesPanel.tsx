import "./changes.css";
import { Check, GitBranch, RefreshCw, TriangleAlert, Unplug } from "lucide-preact";
import { useMemo } from "preact/hooks";
import { useAction } from "../api/hooks";
import { showKeys, useCommands } from "../commands/commands";
import { OfflineNote, PanelError } from "../files/PanelError";
import { printable } from "../files/paths";
import { reveal } from "../page/layout";
import type { GitStatus } from "../protocol.gen";
import { IconButton } from "../ui/IconButton";
import { asSentence, InlineError, Loading, Message } from "../ui/Message";
import { askToDiscard, ChangeList } from "./ChangeList";
import { CommitBox } from "./CommitBox";
import type { Changes } from "./changes";
import { Commit } from "./commit";
import { toggleStaged } from "./staging";

function NoRepository({ changes, status }: { changes: Changes; status: GitStatus }) {
  const { busy, error, run } = useAction();
  if (status.state === "absent") {
    return (
      <Message icon={GitBranch} title="This project is not a repository">
        <button
          type="button"
          class="primary"
          disabled={busy}
          onClick={() => run(() => changes.refreshAfter(changes.git.init()))}
        >
          Run git init
        </button>
        <InlineError error={error} />
      </Message>
    );
  }
  const reasons: Partial<Record<GitStatus["state"], string>> = {
    missing: "The sandbox's image has no git. The operator can choose one that has, in sandbox.image.",
    untrusted:
      "Another user owns it. To trust it, run “git config --global --add safe.directory /workspace” in a terminal.",
  };
  return (
    <Message icon={TriangleAlert} title="Git cannot read this project">
      <p>{reasons[status.state] ?? asSentence(status.problem ?? "")}</p>
    </Message>
  );
}

function Branch({ changes, status }: { changes: Changes; status: GitStatus }) {
  const { branch, head = "", upstream = "", ahead = 0, behind = 0 } = status;
  return (
    <div class="branch row">
      <GitBranch />
      <bdi class="clip">{branch ? printable(branch) : `Detached at ${head.slice(0, 7)}`}</bdi>
      <span class="grow clip muted" title={upstream && `Compared with ${printable(upstream)}`}>
        {[ahead > 0 && `${ahead} ahead`, behind > 0 && `${behind} behind`].filter(Boolean).join(", ")}
      </span>
      <IconButton icon={RefreshCw} label="Refresh the changes" onClick={() => changes.refresh()} />
    </div>
  );
}

function statusNotes({ operation, locked }: GitStatus): string {
  return [
    operation && `“git ${operation}” is in progress.`,
    locked && "The index is locked. If no git is running, delete .git/index.lock.",
  ]
    .filter(Boolean)
    .join(" ");
}

export function ChangesPanel({ changes }: { changes: Changes }) {
  const { connection } = changes.services;
  const commit = useMemo(() => new Commit(changes), [changes]);
  const [status, error, ready] = [changes.status.value, changes.error.value, connection.ready.value];
  const none = (area: "staged" | "unstaged") => !ready || !status?.[area].total;
  useCommands(() => [
    { title: "Stage all changes", disabled: none("unstaged"), run: () => toggleStaged(changes, "unstaged") },
    { title: "Unstage all changes", disabled: none("staged"), run: () => toggleStaged(changes, "staged") },
    { title: "Discard all changes…", disabled: none("unstaged"), run: () => askToDiscard(changes) },
    {
      title: "Commit",
      hint: showKeys("Mod+Enter"),
      disabled: status?.state !== "ready",
      run() {
        reveal("changes");
        commit.run();
      },
    },
  ]);
  function onKeyDown(event: KeyboardEvent) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || event.shiftKey) return;
    event.preventDefault();
    commit.run();
  }

  function body() {
    if (status && status.state !== "ready") return <NoRepository changes={changes} status={status} />;
    if (!status && !ready) return <Message icon={Unplug} title="Changes show when the sandbox is back" />;
    if (!status && error)
      return (
        <PanelError
          connection={connection}
          title="Cannot read the git status"
          error={error}
          retry={() => changes.refresh()}
        />
      );
    if (!status) return <Loading title="Reading the git status…" />;
    const note = statusNotes(status);
    return (
      <>
        <Branch changes={changes} status={status} />
        <CommitBox commit={commit} />
        {!ready && <OfflineNote>This list may be out of date.</OfflineNote>}
        {ready && error && (
          <p class="panel-note problem">This list is out of date. {asSentence(error.message)}</p>
        )}
        {note && <p class="panel-note muted">{note}</p>}
        {status.files > 0 ? (
          <ChangeList changes={changes} status={status} />
        ) : (
          <Message icon={Check} title="No changes">
            <p>Edits show here, whoever makes them.</p>
          </Message>
        )}
      </>
    );
  }
  return (
    <section class="panel changes" aria-label="Changes" onKeyDown={onKeyDown}>
      {body()}
    </section>
  );
}
