import { call, session } from "../api/http";
import type {
  CommitResult,
  GitChange,
  GitDiff,
  GitIdentity,
  GitPaths,
  GitStatus,
  NewCommit,
} from "../protocol.gen";

/** Longer than the guest's own timeout, whose error is more specific. */
const PATIENCE_MS = 90_000;

/** The HTTP client for git in one session. */
export class GitApi {
  constructor(private readonly id: string) {}

  status = () => this.ask<GitStatus>("GET", "status");
  init = () => this.ask<void>("POST", "init", {});
  stage = (which: GitPaths) => this.ask<void>("POST", "stage", which);
  unstage = (which: GitPaths) => this.ask<void>("POST", "unstage", which);
  identify = (identity: GitIdentity) => this.ask<void>("PUT", "identity", identity);
  commit = (commit: NewCommit, until: AbortSignal) => this.ask<CommitResult>("POST", "commit", commit, until);
  stopCommit = () => this.ask<void>("DELETE", "commit");
  discard = (changes: readonly GitChange[]) =>
    this.ask<void>("POST", "discard", { changes: changes.map(({ path, stamp }) => ({ path, stamp })) });

  diff({ path, from }: GitChange, staged: boolean, until?: AbortSignal): Promise<GitDiff> {
    const query = new URLSearchParams({ path, staged: String(staged), ...(staged && from && { from }) });
    return this.ask("GET", `diff?${query}`, undefined, until);
  }

  private ask<T>(method: string, route: string, body?: object, until?: AbortSignal): Promise<T> {
    return call(method, `${session(this.id)}/git/${route}`, body, until ?? PATIENCE_MS);
  }
}
