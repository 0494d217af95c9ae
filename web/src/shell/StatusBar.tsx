import { MemoryStick } from "lucide-preact";
import type { ComponentChildren } from "preact";
import type { Connection } from "../connection/connection";
import { formatMemory } from "../session/memory";
import { Dot, STATE_NAMES } from "../session/state";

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
export function StatusBar({ connection, children }: { connection: Connection; children: ComponentChildren }) {
  const { state, text } = summary(connection);
  const session = connection.session.value;
  return (
    <footer class="status-bar">
      <span class="row" role="status" aria-label="Connection">
        <Dot state={state} />
        {text}
      </span>
      {session && (
        <>
          <span class="row" title="The sandbox's memory limit">
            <MemoryStick />
            {formatMemory(session.memoryMiB)}
          </span>
          <span class="clip wide-only" title="The folder that is /workspace in the sandbox">
            {session.project.path}
          </span>
        </>
      )}
      <span class="grow" />
      {children}
    </footer>
  );
}
