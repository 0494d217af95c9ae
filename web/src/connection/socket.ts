import { signal } from "@preact/signals";
import { ApiError, api } from "../api/http";
import type { ClientMessage, ServerMessage } from "../protocol.gen";
import { CloseAccessDenied, CloseInvalidToken, SilenceTimeoutMs } from "../protocol.gen";

const TICK_MS = 1000;
const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 8000;
/** How long a handshake, or a ping after a change of network, may go unanswered. */
const RESPONSE_TIMEOUT_MS = 10_000;
/** A connection that lasted this long resets the backoff. */
const STABLE_MS = 5000;
const RENEW_RETRY_MS = 10_000;

export type Status =
  | { kind: "connecting" | "online" | "offline" }
  /** A permanent failure, which is not retried automatically. */
  | { kind: "refused"; error: ApiError };

interface Receiver {
  message(message: ServerMessage): void;
  binary(data: ArrayBuffer): void;
  dropped(): void;
}

/**
 * Keeps one authenticated WebSocket to a session alive. Its deadlines are wall-clock times, checked on each
 * tick and heartbeat, because timers stop while a laptop sleeps and are throttled in a background tab.
 */
export class Socket {
  readonly status = signal<Status>({ kind: "connecting" });

  private readonly lifetime = new AbortController();
  private readonly ticker = setInterval(() => this.checkDeadlines(), TICK_MS);
  private retryTimer?: ReturnType<typeof setTimeout>;
  private ws?: WebSocket;
  /** Numbers the attempts, so that a token which arrives late is ignored. */
  private attempt = 0;
  private failures = 0;
  private denials = 0;
  private reason?: ApiError;
  private onlineAt = 0;
  private deadline = Infinity;
  private renewAt = Infinity;

  constructor(
    private readonly session: string,
    /**
     * If true, connecting does not start a stopped session. Every attempt after the first success is passive.
     */
    private passive: boolean,
    private readonly receiver: Receiver,
  ) {
    const options = { signal: this.lifetime.signal };
    addEventListener("online", () => this.wake(), options);
    addEventListener("offline", () => this.wake(), options);
    document.addEventListener("visibilitychange", () => document.hidden || this.wake(), options);
    void this.connect();
  }

  get online(): boolean {
    return this.status.peek().kind === "online";
  }

  /** Sends a message, or drops it while offline. */
  send(message: ClientMessage | Uint8Array<ArrayBuffer>): void {
    if (!this.online) return;
    this.ws?.send(message instanceof Uint8Array ? message : JSON.stringify(message));
  }

  /** Reconnects immediately, at the user's request. */
  retry(): void {
    if (this.online) return;
    if (this.status.peek().kind === "refused") this.status.value = { kind: "connecting" };
    this.failures = this.denials = 0;
    void this.connect();
  }

  close(): void {
    this.lifetime.abort();
    clearInterval(this.ticker);
    this.disconnect();
  }

  private wake(): void {
    if (this.status.peek().kind === "offline") this.retry();
    if (!this.online) return;
    this.deadline = Math.min(this.deadline, Date.now() + RESPONSE_TIMEOUT_MS);
    this.send({ type: "ping" });
    this.checkDeadlines();
  }

  private disconnect(): void {
    this.attempt++;
    clearTimeout(this.retryTimer);
    this.deadline = this.renewAt = Infinity;
    this.reason = undefined;
    if (!this.ws) return;
    this.ws.onopen = this.ws.onmessage = this.ws.onclose = null;
    this.ws.close();
    this.ws = undefined;
  }

  private async connect(): Promise<void> {
    this.disconnect();
    const attempt = this.attempt;
    try {
      // Fetching a new token for each attempt also detects a logout or a removed session.
      const { token } = await api.token(this.session);
      if (attempt === this.attempt) this.dial(token);
    } catch (cause) {
      if (attempt !== this.attempt) return;
      const error = ApiError.from(cause);
      const final = ["unauthenticated", "forbidden", "not_found", "invalid"].includes(error.code);
      if (final) this.end({ kind: "refused", error });
      else this.backOff(error.retryAfterMs);
    }
  }

  private dial(token: string): void {
    const ws = new WebSocket(`${location.origin.replace(/^http/, "ws")}/ws`);
    this.ws = ws;
    this.deadline = Date.now() + RESPONSE_TIMEOUT_MS;
    ws.binaryType = "arraybuffer";
    ws.onopen = () => {
      this.deadline = Date.now() + SilenceTimeoutMs;
      ws.send(JSON.stringify({ type: "auth", token, passive: this.passive } satisfies ClientMessage));
    };
    ws.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
      this.deadline = Date.now() + SilenceTimeoutMs;
      if (typeof data === "string") this.receive(JSON.parse(data));
      else this.receiver.binary(data);
    };
    ws.onclose = ({ reason }) => this.onClose(reason);
  }

  private receive(message: ServerMessage): void {
    if (message.type === "error" && !this.online) {
      this.reason = new ApiError(message.code, message.message, message.retryAfterMs);
      return;
    }
    if (message.type === "auth:ok") {
      this.renewAt = Date.now() + message.expiresInMs / 2;
      this.passive = true;
      this.denials = 0;
      if (!this.online) {
        this.onlineAt = Date.now();
        this.status.value = { kind: "online" };
      }
    }
    if (message.type === "heartbeat") this.checkDeadlines();
    this.receiver.message(message);
  }

  private onClose(reason: string): void {
    const denied = reason === CloseAccessDenied || reason === CloseInvalidToken;
    const atLimit = this.reason?.code === "session_limit";
    if (denied && !atLimit) this.denials++;
    // The first denial may be due to a stale token. A second denial is of a new token, so it is final.
    if (denied && (atLimit || this.denials > 1)) {
      const error = this.reason ?? new ApiError("forbidden", `The server closed the connection: ${reason}.`);
      this.end({ kind: "refused", error });
    } else {
      this.backOff(this.reason?.retryAfterMs);
    }
  }

  private end(status: Status): void {
    this.disconnect();
    this.status.value = status;
    this.receiver.dropped();
  }

  private backOff(atLeast = 0): void {
    if (this.online && Date.now() - this.onlineAt > STABLE_MS) this.failures = 0;
    this.end({ kind: "offline" });
    const ceiling = Math.min(MAX_RETRY_MS, FIRST_RETRY_MS * 2 ** this.failures++);
    const wait = Math.max(atLeast, ceiling * (0.5 + Math.random() / 2));
    this.retryTimer = setTimeout(() => this.connect(), wait);
  }

  private checkDeadlines(): void {
    if (Date.now() >= this.deadline) this.backOff();
    else if (Date.now() >= this.renewAt) void this.renew();
  }

  private async renew(): Promise<void> {
    // The reply, auth:ok, schedules the next renewal. If no reply comes, the renewal is retried.
    this.renewAt = Date.now() + RENEW_RETRY_MS;
    const fresh = await api.token(this.session).catch(() => undefined);
    if (fresh) this.send({ type: "auth", token: fresh.token, passive: true });
  }
}
