import { signal } from "@preact/signals";
import type { Terminal as Xterm } from "@xterm/xterm";
import type { ChannelMessage, Connection } from "../connection/connection";
import { AckEvery, type Attached, type ChannelClosed, type WireError } from "../protocol.gen";
import { color } from "../ui/theme";
import { InputQueue } from "./input";

const REATTACH_MS = 1000;
/** A terminal can leave the list just before its channel gives the exit status. */
const LINGER_MS = 2000;

/**
 * CAN abandons a sequence that was cut short, and RIS resets. xterm.js's RIS
 * leaves out the cursor's visibility and blink, newline mode and the colours.
 */
const RESET = "\x18\x1bc\x1b[?25h\x1b[?12l\x1b[20l\x1b]104\x07\x1b]110\x07\x1b]111\x07\x1b]112\x07";

export interface Size {
  cols: number;
  rows: number;
}

interface Channel {
  id: number;
  attached: boolean;
  drawn: number;
  acknowledged: number;
}

function randomWriter(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => (byte % 36).toString(36)).join("");
}

/**
 * Connects an xterm to one of the sandbox's terminals, reattaching whenever the channel closes. xterm.js
 * parses writes asynchronously, so anything that must happen at a point in the output (a resize, the end of a
 * backlog) runs in a write callback.
 */
export class Stream {
  /** The terminal's latest known size. The xterm is resized once it has parsed the earlier output. */
  readonly size = signal<Size | undefined>(undefined);
  readonly error = signal<WireError | undefined>(undefined);
  /** Whether the xterm is drawing the backlog, not live output. */
  replaying = false;

  private readonly writer = randomWriter();
  private readonly input = new InputQueue();
  /** xterm.js's own decoder drops a character that is split just after a byte 0x80. */
  private readonly decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  private channel?: Channel;
  private timer?: ReturnType<typeof setTimeout>;
  private disposed = false;
  /** The terminal's offset once the backlog has arrived, and how much of that is still to come. */
  private offset?: number;
  private backlog = 0;
  private restoring = false;

  constructor(
    private readonly connection: Connection,
    private readonly terminal: string,
    private readonly xterm: Xterm,
    private readonly exited: (status: number) => void,
  ) {}

  get attached(): boolean {
    return this.channel?.attached ?? false;
  }

  /** Opens a channel, unless one is open or the sandbox is unreachable. */
  attach(): void {
    if (this.channel || this.disposed || !this.connection.ready.peek()) return;
    clearTimeout(this.timer);
    this.error.value = undefined;
    const channel: Channel = {
      id: this.connection.channel({
        message: (message) => this.channel === channel && this.receive(channel, message),
        data: (payload) => this.channel === channel && !this.disposed && this.output(channel, payload),
      }),
      attached: false,
      drawn: 0,
      acknowledged: 0,
    };
    this.channel = channel;
    // A partly restored screen cannot be resumed, so ask for a full restore.
    const lost = this.offset === undefined || (this.restoring && this.backlog > 0);
    this.connection.send({
      type: "terminal:attach",
      channel: channel.id,
      terminal: this.terminal,
      offset: lost ? undefined : (this.offset ?? 0) - this.backlog,
      writer: this.writer,
      foreground: color("text"),
      background: color("canvas"),
    });
  }

  /** Sends the page's current colours to the terminal, by reattaching. The new channel replaces the old. */
  recolor(): void {
    if (!this.attached) return;
    this.detach();
    this.attach();
  }

  /** Queues input. It returns false if the queue is full. */
  write(bytes: Uint8Array): boolean {
    return this.input.push(bytes);
  }

  resize({ cols, rows }: Size): void {
    if (this.channel) this.connection.send({ type: "terminal:resize", channel: this.channel.id, cols, rows });
  }

  dispose(): void {
    this.disposed = true;
    clearTimeout(this.timer);
    this.input.pause();
    this.timer = setTimeout(() => {
      if (this.channel) this.connection.send({ type: "channel:close", channel: this.channel.id });
    }, LINGER_MS);
  }

  private detach(): void {
    this.channel = undefined;
    this.input.pause();
  }

  private receive(channel: Channel, message: ChannelMessage): void {
    if (this.disposed && message.type !== "channel:closed") return;
    switch (message.type) {
      case "terminal:attached":
        this.begin(channel, message);
        break;
      case "terminal:resized":
        this.applySize(message);
        break;
      case "input:ack":
        this.input.acknowledge(message.bytes);
        break;
      case "channel:closed":
        this.closed(message);
        break;
    }
  }

  private begin(channel: Channel, message: Attached): void {
    this.offset = message.offset;
    this.backlog = message.backlog;
    this.restoring = message.reset;
    if (message.reset) this.decoder.decode();
    this.xterm.write(message.reset ? RESET : "", () => {
      this.replaying = message.backlog > 0;
    });
    const first = !channel.attached;
    channel.attached = true;
    this.applySize(message);
    if (first) this.input.open(message.input, (payload) => this.connection.write(channel.id, payload));
  }

  private applySize({ cols, rows }: Size): void {
    this.xterm.write("", () => this.disposed || this.xterm.resize(cols, rows));
    this.size.value = { cols, rows };
  }

  private output(channel: Channel, payload: Uint8Array): void {
    const old = Math.min(this.backlog, payload.length);
    if (old > 0) {
      this.backlog -= old;
      this.draw(channel, payload.subarray(0, old), this.backlog > 0);
    }
    if (old < payload.length) {
      this.offset = (this.offset ?? 0) + payload.length - old;
      this.draw(channel, payload.subarray(old), false);
    }
  }

  private draw(channel: Channel, bytes: Uint8Array, moreBacklog: boolean): void {
    this.xterm.write(this.decoder.decode(bytes, { stream: true }), () => {
      this.replaying = moreBacklog;
      channel.drawn += bytes.length;
      if (this.channel !== channel || channel.drawn - channel.acknowledged < AckEvery) return;
      channel.acknowledged = channel.drawn;
      this.connection.send({ type: "ack", channel: channel.id, bytes: channel.drawn });
    });
  }

  private closed({ reason, exitCode, error }: ChannelClosed): void {
    this.detach();
    if (reason === "exit") {
      this.exited(exitCode);
    } else if (error?.code === "not_found") {
      this.connection.send({ type: "terminal:list" });
    } else if (!error || ["rate_limited", "not_running", "unavailable"].includes(error.code)) {
      // Usually a terminal:list arrives first and reattaches, and then this call does nothing.
      this.timer = setTimeout(() => this.attach(), Math.max(REATTACH_MS, error?.retryAfterMs ?? 0));
    } else {
      this.error.value = error;
    }
  }
}
