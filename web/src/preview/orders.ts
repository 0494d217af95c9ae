// Lets the session's agent steer and read the preview pane.

import { computed, effect } from "@preact/signals";
import { MaxOutline, type PreviewAnswer, type PreviewOrder } from "../protocol.gen";
import { MAX_PATH, tidyPath } from "./address";
import type { Description } from "./messages";
import type { Preview } from "./preview";

/** A dev server may compile a page before it answers. */
const LOAD_MS = 20_000;
/** How long a loaded page's injected script may take to report. */
const SCRIPT_MS = 1500;
const ANSWER_MS = 8000;

/** Resolves to whether the frame's page has the injected script. */
function scripted(preview: Preview): Promise<boolean> {
  return new Promise((resolve) => {
    const timers = [setTimeout(() => end(false), LOAD_MS)];
    const stop = effect(() => {
      if (preview.scripted.value) queueMicrotask(() => end(true));
      else if (preview.settled.value) timers.push(setTimeout(() => end(false), SCRIPT_MS));
    });
    function end(found: boolean): void {
      stop();
      for (const timer of timers) clearTimeout(timer);
      resolve(found);
    }
  });
}

/**
 * Makes an untrusted value from the page fit the schema. Truncating may leave half a surrogate pair, which
 * JSON would keep.
 */
const fit = (text: unknown, most: number) =>
  typeof text === "string" ? text.slice(0, most).replace(/\p{Surrogate}/gu, "\ufffd") : "";

async function obey(preview: Preview, order: PreviewOrder): Promise<Omit<PreviewAnswer, "id">> {
  if (order.action === "open") preview.open(order.port ?? 0, tidyPath(order.path ?? "/"));
  else if (!preview.address.peek() || !preview.framed) return { failure: "empty" };
  else if (order.action === "reload") preview.reload();
  const said: Partial<Description> | undefined = (await scripted(preview))
    ? await preview.describe(order.action === "read", ANSWER_MS)
    : undefined;
  const { port, path } = preview.address.peek() ?? {};
  const status = Math.trunc(Number(said?.status));
  return {
    port,
    path: fit(path, MAX_PATH),
    failure: said ? undefined : "silent",
    title: fit(said?.title, 256),
    status: status > 0 && status < 1000 ? status : 0,
    outline: fit(said?.outline, MaxOutline),
  };
}

/**
 * Executes the agent's preview commands while this is the user's most recently focused tab. It returns a
 * function that stops this.
 */
export function takeOrders(preview: Preview): () => void {
  const { connection } = preview.services;
  const online = computed(() => connection.status.value.kind === "online");
  const offer = () => online.peek() && connection.send({ type: "preview:offer" });
  const stopOffering = online.subscribe(offer);
  addEventListener("focus", offer);
  const stopListening = connection.listen((message) => {
    if (message.type !== "preview:order") return;
    void obey(preview, message).then((answer) =>
      connection.send({ type: "preview:answer", id: message.id, ...answer }),
    );
  });
  return () => {
    stopOffering();
    stopListening();
    removeEventListener("focus", offer);
  };
}
