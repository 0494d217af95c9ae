import { InputWindow, MaxPayload } from "../protocol.gen";

/** The most input that may be queued, in bytes. */
export const MAX_PENDING = 64 << 20;

/**
 * One writer's input, kept until the terminal has acknowledged it, so that each byte arrives once and in
 * order however often the channel is replaced.
 */
export class InputQueue {
  /** The chunks that are sent but unacknowledged, and the chunks not yet sent. Each chunk fits in a frame. */
  private flying: Uint8Array[] = [];
  private waiting: Uint8Array[] = [];
  private flyingBytes = 0;
  private waitingBytes = 0;
  /** How many of this writer's bytes the terminal has received: now, and when the channel opened. */
  private taken = 0;
  private takenAtOpen = 0;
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
  open(taken: number, send: (payload: Uint8Array) => void): void {
    // A lower count means that the terminal has forgotten this writer. Drop what was in flight: it may have
    // arrived, and a command must never run twice.
    this.release(taken < this.taken ? this.flyingBytes : taken - this.taken);
    this.taken = this.takenAtOpen = taken;
    this.waiting = this.flying.concat(this.waiting);
    this.waitingBytes += this.flyingBytes;
    this.flying = [];
    this.flyingBytes = 0;
    this.send = send;
    this.flush();
  }

  /** Handles an acknowledgement, which gives the total bytes received on the current channel. */
  acknowledge(bytes: number): void {
    const taken = Math.max(this.taken, this.takenAtOpen + bytes);
    this.release(taken - this.taken);
    this.taken = taken;
    this.flush();
  }

  pause(): void {
    this.send = undefined;
  }

  private release(bytes: number): void {
    let left = Math.min(bytes, this.flyingBytes);
    this.flyingBytes -= left;
    while (left > 0) {
      const chunk = this.flying.shift();
      if (!chunk) return;
      if (chunk.length > left) this.flying.unshift(chunk.subarray(left));
      left -= chunk.length;
    }
  }

  private flush(): void {
    while (this.send) {
      const chunk = this.waiting[0];
      if (!chunk || this.flyingBytes + chunk.length > InputWindow) return;
      this.waiting.shift();
      this.waitingBytes -= chunk.length;
      this.flying.push(chunk);
      this.flyingBytes += chunk.length;
      this.send(chunk);
    }
  }
}
