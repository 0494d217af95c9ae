import { signal } from "@preact/signals";

function read(): string | undefined {
  const id = /^\/s\/([^/]+)$/.exec(location.pathname)?.[1];
  try {
    return id && decodeURIComponent(id);
  } catch {
    return id;
  }
}

/** The session that the address names, if any. */
export const routed = signal(read());

const ACTIVITY = "/activity";
/** Whether the address is that of the Activity page. */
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

/** Notes that the user asked for a session, whose page will then start it if it is stopped. */
export function choose(id?: string): void {
  chosen = id === routed.peek() ? undefined : id;
}

/** Whether the user has just asked for this session. A reload, the history and a redirect do not count. */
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
