import type { ComponentChildren } from "preact";
import { AgentStatus } from "../agent/state";
import type { Connection } from "../connection/connection";
import { DebugStatus } from "../debug/entry";
import { DiskStatus } from "../disk/entry";
import { NetworkStatus } from "../network/entry";
import { isDormant } from "../session/obstacle";
import { Dot, STATE_NAMES } from "../session/state";
import { Usage } from "../status/Usage";
import { TimelineStatus } from "../timeline/entry";
import type { Bench } from "./bench";
import { narrow } from "./layout";

function summary(connection: Connection) {
  const state = connection.session.value?.state ?? "starting";
  switch (connection.status.value.kind) {
    case "connecting":
      return { state: "starting", text: "Connecting" } as const;
    case "offline":
      return { state: "reconnecting", text: "Offline" } as const;
    case "refused":
      return { state: "stopped", text: "Not connected" } as const;
    case "online":
      return { state, text: state === "running" ? "Connected" : STATE_NAMES[state] };
  }
}

/**
 * The session's state on the left, and on the right what the panels have to say.
 * On a phone the bar may overflow, so what needs the user comes first and the figures last.
 */
export function StatusBar({ bench, children }: { bench: Bench; children: ComponentChildren }) {
  const { connection } = bench;
  const { state, text } = summary(connection);
  return (
    <footer class="status-bar">
      <span class="row" role="status" aria-label="Connection">
        <Dot state={state} />
        <span class={narrow.value && state === "running" ? "unseen" : undefined}>{text}</span>
      </span>
      {narrow.value && <AgentStatus bench={bench} />}
      <DebugStatus bench={bench} />
      {!narrow.value && <Usage bench={bench} />}
      {connection.ready.value && <NetworkStatus bench={bench} />}
      {connection.ready.value && <DiskStatus bench={bench} />}
      {(connection.ready.value || isDormant(connection)) && <TimelineStatus bench={bench} />}
      {narrow.value ? <Usage bench={bench} /> : <AgentStatus bench={bench} />}
      <span class="clip grow roomy-only" title="The folder that is /workspace in the sandbox">
        {connection.session.value?.project.path}
      </span>
      <span class="grow" />
      {children}
    </footer>
  );
}
