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

addEventListener("popstate", () => {
  routed.value = read();
});

export function sessionPath(id?: string): string {
  return id ? `/s/${encodeURIComponent(id)}` : "/";
}

export function navigate(id?: string, how: "pushState" | "replaceState" = "pushState"): void {
  if (location.pathname !== sessionPath(id)) history[how](null, "", sessionPath(id));
  routed.value = id;
}
