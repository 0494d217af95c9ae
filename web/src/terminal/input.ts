import { InputWindow, MaxPayload } from "../protocol.gen";

/** The most input that may be queued, in bytes. */
export const MAX_PENDING = 64 << 20;

/**
 * One writer's input, kept until the terminal has acknowledged it, so that each byte arrives once and in
 * order however often the channel is replaced.
 */
export class InputQueue {
  /** The chunks that are sent but unacknowledged, and the chunks not yet sent. Each chunk fits in a frame. */
  private inFlight: Uint8Array[] = [];
  private waiting: Uint8Array[] = [];
  private inFlightBytes = 0;
  private waitingBytes = 0;
  /** How many of this writer's bytes the terminal has received: now, and when the channel opened. */
  private received = 0;
  private receivedAtOpen = 0;
  private send?: (payload: Uint8Array) => void;

  /** Queues all of the bytes, or none if that would exceed MAX_PENDING. It reports whether it queued them. */
  push(bytes: Uint8Array): boolean {
    if (this.waitingBytes + bytes.length > MAX_PENDING) return false;
    for (let at = 0; at < bytes.length; at += MaxPayload)
      this.waiting.push(bytes.subarray(at, at + MaxPayload));
    this.waitingBytes += bytes.length;
    this.flush();
    return true;
  }

  /** Resumes on a new channel, after the bytes that the terminal says it has received. */
  open(received: number, send: (payload: Uint8Array) => void): void {
    // A lower count means that the terminal has forgotten this writer. Drop what was in flight: it may have
    // arrived, and a command must never run twice.
    this.release(received < this.received ? this.inFlightBytes : received - this.received);
    this.received = this.receivedAtOpen = received;
    this.waiting = this.inFlight.concat(this.waiting);
    this.waitingBytes += this.inFlightBytes;
    this.inFlight = [];
    this.inFlightBytes = 0;
    this.send = send;
    this.flush();
  }

  /** Handles an acknowledgement, which gives the total bytes received on the current channel. */
  acknowledge(bytes: number): void {
    const received = Math.max(this.received, this.receivedAtOpen + bytes);
    this.release(received - this.received);
    this.received = received;
    this.flush();
  }

  pause(): void {
    this.send = undefined;
  }

  private release(bytes: number): void {
    let left = Math.min(bytes, this.inFlightBytes);
    this.inFlightBytes -= left;
    while (left > 0) {
      const chunk = this.inFlight.shift();
      if (!chunk) return;
      if (chunk.length > left) this.inFlight.unshift(chunk.subarray(left));
      left -= chunk.length;
    }
  }

  private flush(): void {
    while (this.send) {
      const chunk = this.waiting[0];
      if (!chunk || this.inFlightBytes + chunk.length > InputWindow) return;
      this.waiting.shift();
      this.waitingBytes -= chunk.length;
      this.inFlight.push(chunk);
      this.inFlightBytes += chunk.length;
      this.send(chunk);
    }
  }
}
