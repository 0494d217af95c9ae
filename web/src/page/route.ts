import { signal } from "@preact/signals";

function read(): string | undefined {
  const id = /^\/s\/([^/]+)$/.exec(location.pathname)?.[1];
  try {
    return id && decodeURIComponent(id);
  } catch {
    return id;
  }
}

/** The id of the session in the page's URL, if there is one. */
export const routed = signal(read());

const ACTIVITY = "/activity";
/** Whether the URL is that of the Activity page. */
export const atActivity = signal(location.pathname === ACTIVITY);
let cameFrom: string | undefined;

addEventListener("popstate", () => {
  routed.value = read();
  atActivity.value = location.pathname === ACTIVITY;
});

export function sessionPath(id?: string): string {
  return id ? `/s/${encodeURIComponent(id)}` : "/";
}

let chosen: string | undefined;

/** Records that the user picked a session, so that its page starts it if it is stopped. */
export function choose(id?: string): void {
  chosen = id === routed.peek() ? undefined : id;
}

/**
 * Reports whether the user has just picked this session, and clears the request. Reloads, history navigation
 * and redirects do not count.
 */
export function takeChoice(id: string): boolean {
  const asked = chosen === id;
  chosen = undefined;
  return asked;
}

/** Goes to the session that the user picked, or with replaceState, redirects to one. */
export function navigate(id?: string, how: "pushState" | "replaceState" = "pushState"): void {
  if (how === "pushState") choose(id);
  go(id, how);
}

function go(id: string | undefined, how: "pushState" | "replaceState"): void {
  if (location.pathname !== sessionPath(id)) history[how](null, "", sessionPath(id));
  routed.value = id;
  atActivity.value = false;
}

export function showActivity(): void {
  if (atActivity.peek()) return;
  history.pushState(null, "", ACTIVITY);
  cameFrom = routed.peek();
  atActivity.value = true;
  routed.value = undefined;
}

export function leaveActivity(): void {
  go(cameFrom, "pushState");
}
