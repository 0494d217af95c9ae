import { computed, signal } from "@preact/signals";
import type { Connection } from "../connection/connection";
import { KeptChannel } from "../connection/keep";
import type { Port, Status } from "../protocol.gen";

/** What the sandbox is using, kept current. */
export class SandboxStatus {
  /** Undefined while the sandbox is out of reach. */
  readonly now = signal<Status | undefined>(undefined);
  /** The listening ports. It changes only when they do. */
  readonly ports = computed<Port[]>(() => JSON.parse(this.portsText.value));

  private readonly portsText = computed(() => JSON.stringify(this.now.value?.ports ?? []));
  private readonly channel: KeptChannel;

  constructor(connection: Connection) {
    this.channel = new KeptChannel(
      connection,
      (channel) => ({ type: "status:watch", channel }),
      (message) => {
        this.now.value = message.type === "status:update" ? message : undefined;
      },
    );
  }

  dispose(): void {
    this.channel.dispose();
  }
}
