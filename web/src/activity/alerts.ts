import { computed, signal } from "@preact/signals";
import { showActivity } from "../page/route";
import type { Alert } from "../protocol.gen";
import { readStored, writeStored } from "../ui/preference";
import { toast } from "../ui/toast";
import { activityApi } from "./api";

const POLL_MS = 10_000;

/** The signed-in user's latest alerts, newest first. */
export const alerts = signal<readonly Alert[]>([]);
const seenUntil = signal(0);
export const unseen = computed(() => alerts.value.filter(({ at }) => Date.parse(at) > seenUntil.value));

const newest = (list: readonly Alert[]) => Date.parse(list[0]?.at ?? "") || 0;

export function markSeen(user: string): void {
  seenUntil.value = Math.max(seenUntil.peek(), newest(alerts.peek()));
  writeStored(`alerts.${user}`, String(seenUntil.peek()));
}

/** Polls the alerts and shows a toast for each new alert. It returns a function that stops polling. */
export function watchAlerts(user: string): () => void {
  let announced: number | undefined;
  let stopped = false;
  async function poll() {
    // Ignore failures: the connection's banner reports them.
    const latest = document.hidden ? undefined : await activityApi.alerts().catch(() => undefined);
    if (!latest || stopped) return;
    seenUntil.value = Number(readStored(`alerts.${user}`)) || 0;
    alerts.value = latest;
    for (const { at, message } of unseen.peek()) {
      if (announced !== undefined && Date.parse(at) > announced)
        toast({ text: message, problem: true, action: { label: "Show", run: showActivity } });
    }
    announced = newest(latest);
  }
  const timer = setInterval(poll, POLL_MS);
  document.addEventListener("visibilitychange", poll);
  void poll();
  return () => {
    stopped = true;
    clearInterval(timer);
    document.removeEventListener("visibilitychange", poll);
    alerts.value = [];
  };
}
