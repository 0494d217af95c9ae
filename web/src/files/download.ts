// The browser saves a download itself, whatever its size, but does not report the outcome to the page. So the
// page polls the server for it.

import { ApiError, call, LONG_TIMEOUT_MS, request, sessionRoute } from "../api/http";
import type { Download } from "../protocol.gen";
import { asSentence } from "../ui/Message";
import { toast } from "../ui/toast";
import { nameOf, printable } from "./paths";

const FIRST_POLL_MS = 250;
const SLOWEST_POLL_MS = 5000;
/** The page stops polling after this many consecutive failed polls. */
const MAX_MISSES = 8;

/**
 * Throws if the server would refuse the download, so that the browser does not list it or save the error as a
 * file.
 */
async function check(route: string): Promise<void> {
  const response = await request(route, { signal: AbortSignal.timeout(LONG_TIMEOUT_MS) });
  await response.body?.cancel().catch(() => {});
}

/** Waits for a download to end, and throws if it failed. */
async function waitForEnd(id: string, name: string): Promise<void> {
  for (let wait = FIRST_POLL_MS, misses = 0; ; wait = Math.min(wait * 2, SLOWEST_POLL_MS)) {
    await new Promise((resume) => setTimeout(resume, wait));
    const outcome = await call<Download>("GET", `${sessionRoute(id)}/downloads/${name}`).catch(ApiError.from);
    if (outcome instanceof ApiError) {
      misses++;
      if (misses < MAX_MISSES) continue;
      // The download never started. The browser may have asked the user, who declined.
      if (outcome.code === "not_found") return;
      throw outcome;
    }
    if (outcome.problem) throw new Error(outcome.problem);
    if (outcome.ended) return;
    misses = 0;
  }
}

export async function download(id: string, route: string, path: string): Promise<void> {
  const name = crypto.getRandomValues(new Uint32Array(4)).join("");
  try {
    await check(route);
    Object.assign(document.createElement("a"), {
      href: `/api/${route}&download=${name}`,
      download: "",
    }).click();
    await waitForEnd(id, name);
  } catch (cause) {
    const subject = path ? `“${printable(nameOf(path))}”` : "The project";
    toast({
      text: `${subject} was not downloaded. ${asSentence(ApiError.from(cause).message)}`,
      problem: true,
      action: { label: "Try again", run: () => void download(id, route, path) },
    });
  }
}
