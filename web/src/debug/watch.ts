import { signal } from "@preact/signals";
import { call, LONG_TIMEOUT_MS, sessionRoute } from "../api/http";
import type { Connection } from "../connection/connection";
import type { DebugGrant, DebugProgram, DebugState } from "../protocol.gen";

export const isLive = (program?: DebugProgram) =>
  program?.state === "starting" || program?.state === "running" || program?.state === "stopped";

/** The debugger's live state, which the user shares with the agent, and the debug grant. */
export class DebugWatch {
  readonly state = signal<DebugState | undefined>(undefined);
  readonly dispose: () => void;
  private readonly grantPath: string;

  constructor(connection: Connection) {
    this.grantPath = `${sessionRoute(connection.id)}/debug-grant`;
    this.dispose = connection.listen((message) => {
      if (message.type === "auth:ok") connection.send({ type: "debug:watch" });
      else if (message.type === "debug:state") this.state.value = message;
    });
  }

  grant(seconds: number): Promise<DebugGrant> {
    return call("POST", this.grantPath, { seconds });
  }

  endGrant(): Promise<void> {
    return call("DELETE", this.grantPath, undefined, LONG_TIMEOUT_MS);
  }
}
