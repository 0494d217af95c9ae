import { signal } from "@preact/signals";
import { ApiError } from "../api/http";
import { openDialog } from "../ui/Dialog";
import { sentence } from "../ui/Message";
import { recall, remember } from "../ui/preference";
import { toast } from "../ui/toast";
import type { Changes } from "./changes";
import { IdentityDialog, NewerDialog } from "./dialogs";
import { onceSaved } from "./staging";
import { plainOutput } from "./words";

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
    this.typed.value = recall(this.key) || undefined;
  }

  /** Until the user types, this is the message that git has prepared, as for a merge. */
  get message(): string {
    return this.typed.value ?? this.changes.status.value?.message ?? "";
  }

  set message(text: string | undefined) {
    this.typed.value = text;
    remember(this.key, text ?? "");
  }

  /**
   * Whether the commit stages every change first, which it does if nothing is staged. A merge is exempt,
   * since it may have no changes.
   */
  get takesAll(): boolean {
    const status = this.changes.status.value;
    return !!status && !status.operation && status.staged.total === 0 && status.unstaged.total > 0;
  }

  /** Why a commit is not possible now, or undefined if it is. */
  get obstacle(): string | undefined {
    const status = this.changes.status.value;
    if (!status || !this.changes.services.connection.ready.value) return "The sandbox is out of reach.";
    if (status.conflicts.total > 0) return "Resolve the conflicts first.";
    if (status.staged.total === 0 && !this.takesAll && status.operation !== "merge")
      return "There is nothing to commit.";
    return this.message.trim() ? undefined : "Write a message first.";
  }

  run(): void {
    if (this.running.value) return;
    const { changes, obstacle, takesAll } = this;
    this.outcome.value = obstacle ? { problem: { message: obstacle } } : {};
    if (obstacle) return;
    if (takesAll) onceSaved(changes, undefined, () => this.send(true));
    else if (this.failedBefore) onceSaved(changes, changes.list("staged"), () => this.retry());
    else void this.send(false);
  }

  /** Asks the sandbox to stop git. The commit's own response says whether the commit was made. */
  stop(): void {
    const { request } = this;
    this.changes.git.stopCommit().catch(() => request?.abort());
  }

  /** Whether the last attempt on this HEAD made no commit. It survives a reload. */
  private get failedBefore(): boolean {
    return recall(`${this.key}.failed`) === this.position;
  }

  private get position(): string {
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
    openDialog(<NewerDialog changes={changes} paths={paths} done={() => void this.send(false)} />);
  }

  private async send(all: boolean): Promise<void> {
    if (this.running.value) return;
    const { changes, message, position } = this;
    const request = new AbortController();
    this.request = request;
    this.running.value = true;
    // Record a failure in advance, since the response may never come. A successful commit moves HEAD, which
    // makes the record obsolete.
    const failed = `${this.key}.failed`;
    const failedBefore = recall(failed) ?? "";
    remember(failed, position);
    try {
      const result = await changes.after(changes.git.commit({ message, all }, request.signal));
      const { commit, needsIdentity, stopped } = result;
      if (needsIdentity) {
        remember(failed, failedBefore);
        return openDialog(<IdentityDialog changes={changes} done={() => void this.send(all)} />);
      }
      const output = plainOutput(result.output ?? "");
      if (!commit)
        return this.fail(stopped ? STOPPED : "Git or a hook refused the commit.", position, output);
      remember(failed, "");
      this.outcome.value = { output };
      if (this.message === message || this.typed.value === undefined) this.message = undefined;
      toast({ text: `Committed ${commit.slice(0, 7)}${stopped ? " before git was stopped" : ""}` });
    } catch (cause) {
      this.fail(request.signal.aborted ? STOPPED : sentence(ApiError.from(cause).message), position);
    } finally {
      this.running.value = false;
    }
  }

  private fail(why: string, before: string, output?: string): void {
    const { position } = this;
    const moved = position === before ? "" : ` There is a new commit all the same: ${position.slice(0, 7)}.`;
    this.outcome.value = { problem: { message: why + moved }, output };
  }
}
