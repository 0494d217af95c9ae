import {
  ConsoleBurst,
  type ConsoleEvent,
  type ConsoleKind,
  type ConsoleLevel,
  ConsoleRate,
  MaxConsoleBatch,
  MaxConsolePath,
  MaxConsoleReport,
  MaxConsoleText,
} from "../protocol.gen";
import { attempt, listen } from "./guard";
import { clip } from "./inspect";

export const REPORT_URL = `${location.origin}/__carrel/console`;

const BATCH_MS = 100;
const RETRY_MS = 2000;
const MAX_RETRY_MS = 60_000;
const MAX_QUEUED_BYTES = 4 << 20;
/** Keepalive requests, which outlive their page, share a 64 KiB limit with the app's own. */
const MAX_KEEPALIVE_BYTES = 24 << 10;
/** Room for the JSON around the events. */
const ENVELOPE_BYTES = 64;
const MAX_DROPPED = 1e9;

/**
 * Records an event. `describe` is called only if the rate limit allows the event, so a flood costs the app
 * little.
 */
export type Report = (
  level: ConsoleLevel,
  kind: ConsoleKind,
  describe: () => { text: string; stack?: string },
) => void;

// Captured before the app, its mocks or this script can replace them.
const post = fetch.bind(window);
const later = setTimeout.bind(window);
const now = performance.now.bind(performance);
const { stringify } = JSON;

/** A token bucket, like the server's. */
function rateLimiter(): () => boolean {
  let tokens = ConsoleBurst;
  let counted = now();
  return () => {
    const time = now();
    tokens = Math.min(ConsoleBurst, tokens + ((time - counted) / 1000) * ConsoleRate);
    counted = time;
    if (tokens < 1) return false;
    tokens--;
    return true;
  };
}

/** Sends events in order, one batch at a time, and counts the events that it drops. */
class Outbox {
  private readonly queue: Uint8Array<ArrayBuffer>[] = [];
  private readonly encoder = new TextEncoder();
  private bytes = 0;
  private dropped = 0;
  private busy = false;
  private retryMs = RETRY_MS;

  add(event: ConsoleEvent): void {
    const json = this.encoder.encode(stringify(event));
    if (this.bytes + json.length > MAX_QUEUED_BYTES) this.dropped++;
    else {
      this.queue.push(json);
      this.bytes += json.length;
    }
    this.schedule(BATCH_MS);
  }

  drop(): void {
    this.dropped++;
    this.schedule(BATCH_MS);
  }

  /**
   * Sends as much as fits in a keepalive request. If the page is unloading, the rest is counted as dropped.
   */
  flush(unloading: boolean): void {
    const batch = this.take(MAX_KEEPALIVE_BYTES);
    if (unloading) {
      this.dropped += this.queue.splice(0).length;
      this.bytes = 0;
    }
    void this.send(batch);
  }

  private schedule(ms: number): void {
    if (this.busy || (this.queue.length === 0 && this.dropped === 0)) return;
    this.busy = true;
    later(async () => {
      const sent = await this.send(this.take(MaxConsoleReport));
      this.busy = false;
      if (sent) this.schedule(this.queue.length >= MaxConsoleBatch ? 0 : BATCH_MS);
      else this.schedule(this.retryMs);
      this.retryMs = sent ? RETRY_MS : Math.min(2 * this.retryMs, MAX_RETRY_MS);
    }, ms);
  }

  private take(maxBytes: number): Uint8Array<ArrayBuffer>[] {
    let room = maxBytes - ENVELOPE_BYTES;
    let count = 0;
    for (const json of this.queue) {
      room -= json.length + 1;
      if (room < 0 || count === MaxConsoleBatch) break;
      this.bytes -= json.length;
      count++;
    }
    return this.queue.splice(0, count);
  }

  /** Never rejects: that would be one more event to report. */
  private async send(batch: Uint8Array<ArrayBuffer>[]): Promise<boolean> {
    const dropped = Math.min(this.dropped, MAX_DROPPED);
    if (batch.length === 0 && dropped === 0) return true;
    this.dropped = 0;
    try {
      const events = batch.flatMap((json) => [",", json]).slice(1);
      const body = new Blob([`{"dropped":${dropped},"events":[`, ...events, "]}"], {
        type: "application/json",
      });
      const keepalive = body.size <= MAX_KEEPALIVE_BYTES;
      if ((await post(REPORT_URL, { method: "POST", body, keepalive, priority: "low" })).ok) return true;
    } catch {}
    this.dropped += dropped + batch.length;
    return false;
  }
}

export function createReporter(): Report {
  const outbox = new Outbox();
  const errors = rateLimiter();
  const others = rateLimiter();
  let describing = false;
  let gone = false;
  listen("pageshow", () => {
    gone = false;
  });
  listen("pagehide", () => {
    gone = true;
    outbox.flush(true);
  });
  listen("visibilitychange", () => document.hidden && outbox.flush(false));

  return (level, kind, describe) => {
    // Inspecting one of the app's proxies can make it log again. And leaving a page fails its pending
    // requests, which is not an error.
    if (describing || (gone && kind === "request")) return;
    describing = true;
    attempt(() => {
      const found = (level === "error" ? errors : others)() && attempt(describe);
      if (found) {
        const text = clip(found.text, MaxConsoleText);
        const stack = found.stack ? clip(found.stack, MaxConsoleText) : undefined;
        outbox.add({ level, kind, text, stack, path: clip(location.pathname, MaxConsolePath) });
      } else outbox.drop();
      // The app's own pagehide handlers run after ours, when timers no longer fire.
      if (gone) queueMicrotask(() => outbox.flush(true));
    });
    describing = false;
  };
}
