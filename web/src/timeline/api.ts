import { call, sessionRoute } from "../api/http";
import type {
  Checkpoint,
  CheckpointChanges,
  CheckpointDetail,
  GitDiff,
  NewCheckpoint,
  Restore,
  Restored,
  Revert,
  Timeline,
} from "../protocol.gen";

/** The server's own timeout for a checkpoint or a restore. */
const LONG_MS = 3_600_000;

export function timelineApi(id: string) {
  const all = `${sessionRoute(id)}/checkpoints`;
  const query = (values: Record<string, string>) => `?${new URLSearchParams(values)}`;
  return {
    list: (before: string) => call<Timeline>("GET", all + query({ before })),
    take: (body: NewCheckpoint) => call<Checkpoint>("POST", all, body, LONG_MS),
    detail: (checkpoint: string) => call<CheckpointDetail>("GET", `${all}/${checkpoint}`),
    changes: (from: string, to: string) =>
      call<CheckpointChanges>("GET", `${all}/${from}/changes${query({ to })}`, undefined, LONG_MS),
    diff: (from: string, to: string, path: string) =>
      call<GitDiff>("GET", `${all}/${from}/diff${query({ to, path })}`, undefined, LONG_MS),
    restore: (checkpoint: string, body: Restore) =>
      call<Restored>("POST", `${all}/${checkpoint}/restore`, body, LONG_MS),
    revert: (turn: string, body: Revert) => call<Restored>("POST", `${all}/${turn}/revert`, body, LONG_MS),
    remove: (checkpoint: string) => call<void>("DELETE", `${all}/${checkpoint}`, undefined, LONG_MS),
  };
}
