import { computed, signal } from "@preact/signals";
import { api } from "../api/http";
import type { ClientMessage, ServerMessage, Session } from "../protocol.gen";
import { decodeFrame, encodeFrame } from "./frame";
import { Socket } from "./socket";

const LAST_CHANNEL = 0xffff;

export type ChannelMessage = Extract<ServerMessage, { channel: number }>;

/**
 * Receives one channel's messages and data. The last message is channel:closed, with reason "link" if the
 * socket dropped.
 */
export interface ChannelListener {
  message(message: ChannelMessage): void;
  data(payload: Uint8Array): void;
}

/** The page's only connection to a session, shared by every panel. */
export class Connection {
  readonly session = signal<Session | undefined>(undefined);
  readonly status = computed(() => this.socket.status.value);
  /** Whether the sandbox can be reached right now. */
  readonly ready = computed(
    () => this.status.value.kind === "online" && this.session.value?.state === "running",
  );

  private readonly socket: Socket;
  private readonly listeners = new Set<(message: ServerMessage) => void>();
  private readonly channels = new Map<number, ChannelListener>();
  private lastChannel = 0;

  /** If start is true, connecting starts the session if it is stopped. */
  constructor(
    readonly id: string,
    readonly start: boolean,
  ) {
    this.socket = new Socket(id, !start, {
      message: (message) => this.receive(message),
      binary: (data) => {
        const { channel, payload } = decodeFrame(data);
        this.channels.get(channel)?.data(payload);
      },
      dropped: () => {
        for (const channel of [...this.channels.keys()]) {
          this.receive({ type: "channel:closed", channel, reason: "link", exitCode: 0 });
        }
      },
    });
    // Fetch the session now, so that its name shows while it starts. The socket reports any failure.
    api.session(id).then(
      (session) => {
        this.session.value ??= session;
      },
      () => {},
    );
  }

  /** Subscribes to the messages that belong to no channel. It returns a function that unsubscribes. */
  listen(listener: (message: ServerMessage) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** Allocates a channel number. The caller then opens the channel by sending a message. */
  channel(listener: ChannelListener): number {
    do this.lastChannel = (this.lastChannel % LAST_CHANNEL) + 1;
    while (this.channels.has(this.lastChannel));
    this.channels.set(this.lastChannel, listener);
    return this.lastChannel;
  }

  send(message: ClientMessage): void {
    this.socket.send(message);
  }

  write(channel: number, payload: Uint8Array): void {
    this.socket.send(encodeFrame(channel, payload));
  }

  retry(): void {
    this.socket.retry();
  }

  close(): void {
    this.socket.close();
  }

  private receive(message: ServerMessage): void {
    if ("channel" in message) {
      const listener = this.channels.get(message.channel);
      if (message.type === "channel:closed") this.channels.delete(message.channel);
      listener?.message(message);
      return;
    }
    if (message.type === "auth:ok" || message.type === "session") this.session.value = message.session;
    for (const listener of this.listeners) listener(message);
  }
}
