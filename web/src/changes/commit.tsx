import { signal } from "@preact/signals";
import { ApiError } from "../api/http";
import { openDialog } from "../ui/Dialog";
import { recall, remember } from "../ui/preference";
import { toast } from "../ui/toast";
import type { Changes } from "./changes";
import { IdentityDialog } from "./dialogs";
import { onceSaved } from "./staging";
import { plainOutput } from "./words";

/** The next commit: its message, and how the last try went. */
export class Commit {
  readonly running = signal<AbortController | undefined>(undefined);
  readonly outcome = signal<{ problem?: { message: string }; output?: string }>({});

  private readonly key: string;
  private readonly typed = signal<string | undefined>(undefined);

  constructor(private readonly changes: Changes) {
    this.key = `commit.${changes.bench.connection.id}`;
    this.typed.value = recall(this.key) || undefined;
  }

  /** Until the user types, it is the one that git has prepared, as for a merge. */
  get message(): string {
    return this.typed.value ?? this.changes.status.value?.message ?? "";
  }

  set message(text: string | undefined) {
    this.typed.value = text;
    remember(this.key, text ?? "");
  }

  /** With nothing staged, a commit takes every change. A merge may rightly have none. */
  get takesAll(): boolean {
    const status = this.changes.status.value;
    return !!status && !status.operation && status.staged.total === 0 && status.unstaged.total > 0;
  }

  /** Why there can be no commit now, if there cannot. */
  get obstacle(): string | undefined {
    const status = this.changes.status.value;
    if (!status || !this.changes.bench.connection.ready.value) return "The sandbox is out of reach.";
    if (status.conflicts.total > 0) return "Resolve the conflicts first.";
    if (status.staged.total === 0 && !this.takesAll && status.operation !== "merge")
      return "There is nothing to commit.";
    return this.message.trim() ? undefined : "Write a message first.";
  }

  run(): void {
    if (this.running.value) return;
    const { changes, obstacle } = this;
    this.outcome.value = obstacle ? { problem: { message: obstacle } } : {};
    if (!obstacle) onceSaved(changes, this.takesAll ? undefined : [], () => this.send());
  }

  private async send(): Promise<void> {
    const { changes, message } = this;
    const stop = new AbortController();
    this.running.value = stop;
    try {
      if (this.takesAll) await changes.git.stage({ all: true });
      const { commit, needsIdentity, output } = await changes.after(changes.git.commit(message, stop.signal));
      if (needsIdentity)
        return openDialog(<IdentityDialog changes={changes} done={() => void this.send()} />);
      const problem = commit ? undefined : { message: "Git or a hook refused the commit." };
      this.outcome.value = { problem, output: plainOutput(output ?? "") };
      if (!commit) return;
      if (this.message === message || this.typed.value === undefined) this.message = undefined;
      toast({ text: `Committed ${commit.slice(0, 7)}` });
    } catch (cause) {
      this.outcome.value = {
        problem: stop.signal.aborted ? { message: "Git was stopped." } : ApiError.from(cause),
      };
    } finally {
      this.running.value = undefined;
    }
  }
}
