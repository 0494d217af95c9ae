import { computed, signal } from "@preact/signals";
import type { Connection } from "../connection/connection";
import { KeptChannel } from "../connection/keep";
import { type DebugWatch, isLive } from "../debug/watch";
import type { Port, Status } from "../protocol.gen";

/** Linux picks ports from here on, as it does for debuggers. */
const FIRST_PICKED_PORT = 32768;

/** What the sandbox is using, kept current. */
export class SandboxStatus {
  /** Undefined while the sandbox is out of reach. */
  readonly now = signal<Status | undefined>(undefined);
  /** The listening ports. It changes only when they do. */
  readonly ports = computed<Port[]>(() => JSON.parse(this.portsText.value));

  private readonly portsText = computed(() =>
    JSON.stringify(this.now.value?.ports?.filter((port) => !this.mayBeDebuggers(port)) ?? []),
  );
  private readonly channel: KeptChannel;

  constructor(
    connection: Connection,
    private readonly debug: DebugWatch,
  ) {
    this.channel = new KeptChannel(
      connection,
      (channel) => ({ type: "status:watch", channel }),
      (message) => {
        this.now.value = message.type === "status:update" ? message : undefined;
      },
    );
  }

  private mayBeDebuggers({ port, refusal }: Port): boolean {
    return !!refusal && port >= FIRST_PICKED_PORT && !!this.debug.state.value?.programs.some(isLive);
  }

  dispose(): void {
    this.channel.dispose();
  }
}
