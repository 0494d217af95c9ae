import { signal, untracked } from "@preact/signals";
import type { ClientMessage, WireError } from "../protocol.gen";
import type { ChannelMessage, Connection } from "./connection";

const REOPEN_MS = 1000;

/** A channel that is reopened whenever it closes, for as long as the sandbox can be reached. */
export class PersistentChannel {
  /** Why the channel could not be opened, such as a sandbox from an older release. */
  readonly error = signal<WireError | undefined>(undefined);
  /** The channel's number, while it is open. */
  id?: number;

  private timer?: ReturnType<typeof setTimeout>;
  private disposed = false;
  private readonly unsubscribe: () => void;

  constructor(
    private readonly connection: Connection,
    private readonly openMessage: (channel: number) => ClientMessage,
    private readonly onMessage: (message: ChannelMessage) => void,
  ) {
    this.unsubscribe = connection.ready.subscribe(() => untracked(() => this.open()));
  }

  dispose(): void {
    this.disposed = true;
    this.unsubscribe();
    clearTimeout(this.timer);
    if (this.id) this.connection.send({ type: "channel:close", channel: this.id });
  }

  private open(): void {
    if (this.id || this.disposed || !this.connection.ready.peek()) return;
    clearTimeout(this.timer);
    this.id = this.connection.channel({ message: (message) => this.receive(message), data: () => {} });
    this.connection.send(this.openMessage(this.id));
  }

  private receive(message: ChannelMessage): void {
    const closed = message.type === "channel:closed" ? message : undefined;
    this.error.value = closed?.error;
    if (closed) {
      this.id = undefined;
      if (closed.error?.code !== "restart_needed")
        this.timer = setTimeout(() => this.open(), Math.max(REOPEN_MS, closed.error?.retryAfterMs ?? 0));
    }
    if (!this.disposed) this.onMessage(message);
  }
}
