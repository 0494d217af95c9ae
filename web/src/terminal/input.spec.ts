import { expect, test } from "@playwright/test";
import { InputWindow, MaxPayload } from "../protocol.gen";
import { seeded } from "../testing/seeded";
import { InputQueue, MAX_PENDING } from "./input";

test("input arrives once and in order, within the window, wherever channels break", () => {
  for (let seed = 1; seed <= 30; seed++) {
    const random = seeded(seed);
    const queue = new InputQueue();
    const [typed, taken]: [Buffer[], Buffer[]] = [[], []];
    let [total, atOpen, acknowledged, sent, mostAhead, largest] = [0, 0, 0, 0, 0, 0];
    let inTransit = Buffer.alloc(0);
    function reopen() {
      [inTransit, atOpen, acknowledged, sent] = [Buffer.alloc(0), total, 0, 0];
      queue.open(total, (payload) => {
        inTransit = Buffer.concat([inTransit, payload]);
        sent += payload.length;
        mostAhead = Math.max(mostAhead, sent - acknowledged);
        largest = Math.max(largest, payload.length);
      });
    }
    function take(bytes: number) {
      taken.push(inTransit.subarray(0, bytes));
      inTransit = inTransit.subarray(bytes);
      total += bytes;
    }
    function acknowledge() {
      acknowledged = total - atOpen;
      queue.acknowledge(acknowledged);
    }
    function type() {
      const bytes = Buffer.alloc(1 + random(random(3) ? 5 : 400_000), `${random(1e9)}.`);
      typed.push(bytes);
      queue.push(bytes);
    }

    reopen();
    const steps = [type, () => take(random(inTransit.length + 1)), acknowledge, reopen];
    for (let n = 0; n < 60; n++) steps[random(steps.length)]?.();
    do {
      take(inTransit.length);
      acknowledge();
    } while (inTransit.length > 0);
    expect(Buffer.concat(taken).equals(Buffer.concat(typed)), `seed ${seed}`).toBe(true);
    expect(mostAhead).toBeLessThanOrEqual(InputWindow);
    expect(largest).toBeLessThanOrEqual(MaxPayload);
  }
});

test("a terminal that has forgotten the writer is not sent old input again", () => {
  const queue = new InputQueue();
  const sent: string[] = [];
  const send = (payload: Uint8Array) => sent.push(Buffer.from(payload).toString());
  queue.open(0, send);
  queue.push(Buffer.from("ls\r"));
  queue.acknowledge(3);
  queue.push(Buffer.from("rm x\r"));
  queue.pause();
  queue.push(Buffer.from("pwd\r"));
  queue.open(0, send);
  expect(sent).toEqual(["ls\r", "rm x\r", "pwd\r"]);
});

test("input past the limit is refused whole", () => {
  const queue = new InputQueue();
  expect(queue.push(new Uint8Array(MAX_PENDING - 1))).toBe(true);
  expect(queue.push(new Uint8Array(2))).toBe(false);
  expect(queue.push(new Uint8Array(1))).toBe(true);
});
