import { signal } from "@preact/signals";

function sessionInUrl(): string | undefined {
  const id = /^\/s\/([^/]+)$/.exec(location.pathname)?.[1];
  try {
    return id && decodeURIComponent(id);
  } catch {
    return id;
  }
}

/** The id of the session in the page's URL, if there is one. */
export const routedSession = signal(sessionInUrl());

const ACTIVITY = "/activity";
/** Whether the URL is that of the Activity page. */
export const atActivity = signal(location.pathname === ACTIVITY);
let sessionBeforeActivity: string | undefined;

addEventListener("popstate", () => {
  routedSession.value = sessionInUrl();
  atActivity.value = location.pathname === ACTIVITY;
});

export function sessionPath(id?: string): string {
  return id ? `/s/${encodeURIComponent(id)}` : "/";
}

let startRequested: string | undefined;

/** Records that the user picked a session, so that its page starts it if it is stopped. */
export function requestStart(id?: string): void {
  startRequested = id === routedSession.peek() ? undefined : id;
}

/**
 * Reports whether the user has just picked this session, and clears the request. Reloads, history navigation
 * and redirects do not count.
 */
export function takeStartRequest(id: string): boolean {
  const asked = startRequested === id;
  startRequested = undefined;
  return asked;
}

/** Goes to the session that the user picked, or with replaceState, redirects to one. */
export function navigate(id?: string, how: "pushState" | "replaceState" = "pushState"): void {
  if (how === "pushState") requestStart(id);
  go(id, how);
}

function go(id: string | undefined, how: "pushState" | "replaceState"): void {
  if (location.pathname !== sessionPath(id)) history[how](null, "", sessionPath(id));
  routedSession.value = id;
  atActivity.value = false;
}

export function showActivity(): void {
  if (atActivity.peek()) return;
  history.pushState(null, "", ACTIVITY);
  sessionBeforeActivity = routedSession.peek();
  atActivity.value = true;
  routedSession.value = undefined;
}

export function leaveActivity(): void {
  go(sessionBeforeActivity, "pushState");
}
