// Desktop notifications for when an agent or an approval needs a user who is not watching.

import { computed, effect, signal } from "@preact/signals";
import { api, call } from "../api/http";
import type { Connection } from "../connection/connection";
import type { Approvals } from "../network/approvals";
import { navigate, routedSession } from "../page/route";
import type { Approval, Session } from "../protocol.gen";
import { preference, readStored, writeStored } from "../ui/preference";
import { toast } from "../ui/toast";

const POLL_MS = 5000;

const supported = "Notification" in window;
const permission = signal(supported ? Notification.permission : "denied");
const enabled = preference<boolean>("notify", [true, false], true);
export const notifying = computed(() => enabled.value && permission.value === "granted");

export async function setNotifying(on: boolean): Promise<void> {
  enabled.value = on;
  if (on && supported) permission.value = await Notification.requestPermission();
  if (on && permission.value !== "granted")
    toast({
      text: "This browser does not allow notifications. Its site settings may change that.",
      problem: true,
    });
}

/** Returns a click handler that asks for permission, or undefined if the user has already decided. */
export function offerNotifications(): (() => void) | undefined {
  return enabled.value && permission.value === "default" ? () => void setNotifying(true) : undefined;
}

/** Records in localStorage which session the user is watching, so that other tabs do not notify about it. */
function noteWatching(): void {
  if (document.hasFocus()) writeStored("watching", `${Date.now()} ${routedSession.peek() ?? ""}`);
}

function isWatched(id: string): boolean {
  if (routedSession.peek() === id) return document.hasFocus();
  const [at, watched] = (readStored("watching") ?? "").split(" ");
  return watched === id && Date.now() - Number(at) < 2 * POLL_MS;
}

/** The last event that was handled, for each session's agent and for each approval. */
const seen = new Map<string, string>();

function notifyOnce(
  key: string,
  version: string,
  quietly: boolean,
  session: Session,
  title: string,
  body = "",
): void {
  if (seen.get(key) === version) return;
  seen.set(key, version);
  if (quietly || !title || !notifying.peek() || isWatched(session.id)) return;
  try {
    // The shared tag makes several tabs show only one notification.
    const shown = new Notification(`${session.name}: ${title}`, { body, tag: `${key} ${version}` });
    shown.onclick = () => {
      focus();
      navigate(session.id);
      shown.close();
    };
  } catch {} // A phone may allow them only from a service worker.
}

function notifyAbout(session: Session, approvals: readonly Approval[], quietly: boolean): void {
  const { agent, id } = session;
  // A poll's result can be older than an update from the socket.
  if (agent && Date.parse(agent.since) >= Number(seen.get(id) ?? 0)) {
    const title = { working: "", waiting: "the agent is waiting for you", done: "the agent is done" };
    notifyOnce(id, String(Date.parse(agent.since)), quietly, session, title[agent.state], agent.message);
  }
  for (const approval of approvals) {
    if (approval.session === id)
      notifyOnce(approval.id, "", quietly, session, "your approval is needed", approval.subject);
  }
}

/** Notifies about the page's own session. Its socket delivers updates at once, even in a hidden tab. */
export function followSession(connection: Connection, approvals: Approvals): () => void {
  let first = true;
  return effect(() => {
    const session = connection.session.value;
    if (session) notifyAbout(session, approvals.list.value, first);
    first &&= !session;
  });
}

/** Polls all of the user's sessions, and returns a function that stops polling. */
export function followAllSessions(): () => void {
  let first = true;
  async function poll(): Promise<void> {
    first ||= !notifying.peek();
    if (!notifying.peek()) return;
    noteWatching();
    const [sessions, approvals] = await Promise.all([api.sessions(), call<Approval[]>("GET", "approvals")]);
    for (const session of sessions) notifyAbout(session, approvals, first);
    first = false;
  }
  // Ignore failures: the connection's banner reports them.
  const attempt = () => void poll().catch(() => {});
  const timer = setInterval(attempt, POLL_MS);
  attempt();
  return () => clearInterval(timer);
}
