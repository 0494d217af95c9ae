import { computed, signal } from "@preact/signals";
import type { Connection } from "../connection/connection";
import { PersistentChannel } from "../connection/persistent";
import { type DebugWatch, isLive } from "../debug/watch";
import type { Port, Status } from "../protocol.gen";

/** The start of Linux's ephemeral port range, in which debuggers listen. */
const FIRST_EPHEMERAL_PORT = 32768;

/** The sandbox's live CPU use, memory use and listening ports. */
export class SandboxStatus {
  /** Undefined while the sandbox is unreachable. */
  readonly current = signal<Status | undefined>(undefined);
  /** The listening ports. Subscribers are notified only when the list changes, not on each status update. */
  readonly ports = computed<Port[]>(() => JSON.parse(this.portsText.value));

  private readonly portsText = computed(() =>
    JSON.stringify(this.current.value?.ports?.filter((port) => !this.isLikelyDebugPort(port)) ?? []),
  );
  private readonly channel: PersistentChannel;

  constructor(
    connection: Connection,
    private readonly debug: DebugWatch,
  ) {
    this.channel = new PersistentChannel(
      connection,
      (channel) => ({ type: "status:watch", channel }),
      (message) => {
        this.current.value = message.type === "status:update" ? message : undefined;
      },
    );
  }

  private isLikelyDebugPort({ port, refusal }: Port): boolean {
    return !!refusal && port >= FIRST_EPHEMERAL_PORT && !!this.debug.state.value?.programs.some(isLive);
  }

  dispose(): void {
    this.channel.dispose();
  }
}
