import "./session.css";
import type { State } from "../protocol.gen";

export const STATE_NAMES: Record<State, string> = {
  stopped: "Stopped",
  starting: "Starting",
  running: "Running",
  reconnecting: "Reconnecting",
  stopping: "Stopping",
  paused: "Paused",
};

export function Dot({ state }: { state: State }) {
  return <span class="dot" data-state={state} />;
}
