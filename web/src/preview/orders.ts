// Lets the session's agent steer and read the preview pane.

import { computed, effect } from "@preact/signals";
import { MaxOutline, type PreviewAnswer, type PreviewOrder } from "../protocol.gen";
import { MAX_PATH, tidyPath } from "./address";
import type { Description } from "./messages";
import type { Preview } from "./preview";

/** A dev server may compile a page before it answers. */
const LOAD_MS = 20_000;
/** How long the script of a page that has loaded takes to say so. */
const SCRIPT_MS = 1500;
const ANSWER_MS = 8000;

/** Resolves to whether the frame has a page with Carrel's script. */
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

/** The page's word, made to fit the schema. A cut may leave half a character, which JSON would keep. */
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

/** Takes orders while this is the tab that the user was last at, until the result is called. */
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
