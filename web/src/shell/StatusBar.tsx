import type { ComponentChildren } from "preact";
import { AgentStatus } from "../agent/state";
import type { Connection } from "../connection/connection";
import { DebugStatus } from "../debug/entry";
import { DiskStatus } from "../disk/entry";
import { NetworkStatus } from "../network/entry";
import { Dot, STATE_NAMES } from "../session/state";
import { Usage } from "../status/Usage";
import { TimelineStatus } from "../timeline/entry";
import type { Bench } from "./bench";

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

/** The session's state on the left, and on the right what the panels have to say. */
export function StatusBar({ bench, children }: { bench: Bench; children: ComponentChildren }) {
  const { connection } = bench;
  const { state, text } = summary(connection);
  return (
    <footer class="status-bar">
      <span class="row" role="status" aria-label="Connection">
        <Dot state={state} />
        {text}
      </span>
      <DebugStatus bench={bench} />
      <Usage bench={bench} />
      {connection.ready.value && <NetworkStatus bench={bench} />}
      {connection.ready.value && <DiskStatus bench={bench} />}
      {connection.ready.value && <TimelineStatus bench={bench} />}
      <AgentStatus bench={bench} />
      <span class="clip grow roomy-only" title="The folder that is /workspace in the sandbox">
        {connection.session.value?.project.path}
      </span>
      <span class="grow" />
      {children}
    </footer>
  );
}
