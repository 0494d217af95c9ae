import { signal } from "@preact/signals";
import { ApiError } from "../api/http";
import { openDialog } from "../ui/Dialog";
import { asSentence } from "../ui/Message";
import { readStored, writeStored } from "../ui/preference";
import { toast } from "../ui/toast";
import type { Changes } from "./changes";
import { IdentityDialog, RestageDialog } from "./dialogs";
import { plainOutput } from "./labels";
import { offerToSave } from "./staging";

const STOPPED = "Git was stopped.";

/** The commit being prepared: its message, and the outcome of the last attempt. */
export class Commit {
  readonly running = signal(false);
  readonly outcome = signal<{ problem?: { message: string }; output?: string }>({});

  private readonly key: string;
  private readonly typed = signal<string | undefined>(undefined);
  /** Aborts the running commit's request. */
  private request?: AbortController;

  constructor(private readonly changes: Changes) {
    this.key = `commit.${changes.services.connection.id}`;
    this.typed.value = readStored(this.key) || undefined;
  }

  /** Until the user types, this is the message that git has prepared, as for a merge. */
  get message(): string {
    return this.typed.value ?? this.changes.status.value?.message ?? "";
  }

  set message(text: string | undefined) {
    this.typed.value = text;
    writeStored(this.key, text ?? "");
  }

  /**
   * Whether the commit stages every change first, which it does if nothing is staged. A merge is exempt,
   * since it may have no changes.
   */
  get stagesAll(): boolean {
    const status = this.changes.status.value;
    return !!status && !status.operation && status.staged.total === 0 && status.unstaged.total > 0;
  }

  /** Why a commit is not possible now, or undefined if it is. */
  get blocker(): string | undefined {
    const status = this.changes.status.value;
    if (!status || !this.changes.services.connection.ready.value) return "The sandbox cannot be reached.";
    if (status.conflicts.total > 0) return "Resolve the conflicts first.";
    if (status.staged.total === 0 && !this.stagesAll && status.operation !== "merge")
      return "There is nothing to commit.";
    return this.message.trim() ? undefined : "Write a message first.";
  }

  run(): void {
    if (this.running.value) return;
    const { changes, blocker, stagesAll } = this;
    this.outcome.value = blocker ? { problem: { message: blocker } } : {};
    if (blocker) return;
    if (stagesAll) offerToSave(changes, undefined, () => this.send(true));
    else if (this.failedBefore) offerToSave(changes, changes.list("staged"), () => this.retry());
    else void this.send(false);
  }

  /** Asks the sandbox to stop git. The commit's own response says whether the commit was made. */
  stop(): void {
    const { request } = this;
    this.changes.git.stopCommit().catch(() => request?.abort());
  }

  /** Whether the last attempt on this HEAD made no commit. It survives a reload. */
  private get failedBefore(): boolean {
    return readStored(`${this.key}.failed`) === this.head;
  }

  private get head(): string {
    return this.changes.status.peek()?.head ?? "unborn";
  }

  /**
   * Retries a failed commit. A staged file that has changed since probably holds the fix, so this offers to
   * stage it again.
   */
  private async retry(): Promise<void> {
    const { changes } = this;
    await changes.refresh();
    const staged = new Set(changes.list("staged").map(({ path }) => path));
    const paths = changes.list("unstaged").flatMap(({ path }) => (staged.has(path) ? [path] : []));
    if (paths.length === 0) return this.send(false);
    openDialog(<RestageDialog changes={changes} paths={paths} done={() => void this.send(false)} />);
  }

  private async send(all: boolean): Promise<void> {
    if (this.running.value) return;
    const { changes, message, head } = this;
    const request = new AbortController();
    this.request = request;
    this.running.value = true;
    // Record a failure in advance, since the response may never come. A successful commit moves HEAD, which
    // makes the record obsolete.
    const failed = `${this.key}.failed`;
    const failedBefore = readStored(failed) ?? "";
    writeStored(failed, head);
    try {
      const result = await changes.refreshAfter(changes.git.commit({ message, all }, request.signal));
      const { commit, needsIdentity, stopped } = result;
      if (needsIdentity) {
        writeStored(failed, failedBefore);
        return openDialog(<IdentityDialog changes={changes} done={() => void this.send(all)} />);
      }
      const output = plainOutput(result.output ?? "");
      if (!commit) return this.fail(stopped ? STOPPED : "Git or a hook refused the commit.", head, output);
      writeStored(failed, "");
      this.outcome.value = { output };
      if (this.message === message || this.typed.value === undefined) this.message = undefined;
      toast({ text: `Committed ${commit.slice(0, 7)}${stopped ? " before git was stopped" : ""}` });
    } catch (cause) {
      this.fail(request.signal.aborted ? STOPPED : asSentence(ApiError.from(cause).message), head);
    } finally {
      this.running.value = false;
    }
  }

  private fail(why: string, before: string, output?: string): void {
    const { head } = this;
    const moved = head === before ? "" : ` A new commit was made anyway: ${head.slice(0, 7)}.`;
    this.outcome.value = { problem: { message: why + moved }, output };
  }
}
