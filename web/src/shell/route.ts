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

export function navigate(id?: string, how: "pushState" | "replaceState" = "pushState"): void {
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
  navigate(cameFrom);
}
