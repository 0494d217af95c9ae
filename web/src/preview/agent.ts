// Lets the session's agent steer and read the preview pane.

import { computed, effect } from "@preact/signals";
import { MaxOutline, type PreviewAnswer, type PreviewOrder } from "../protocol.gen";
import { MAX_PATH, normalizePath } from "./address";
import type { Description } from "./messages";
import type { Preview } from "./preview";

/** A dev server may compile a page before it answers. */
const LOAD_MS = 20_000;
/** How long a loaded page's injected script may take to report. */
const SCRIPT_MS = 1500;
const DESCRIBE_TIMEOUT_MS = 8000;

/** Resolves to whether the frame's page has the injected script. */
function waitForScript(preview: Preview): Promise<boolean> {
  return new Promise((resolve) => {
    const timers = [setTimeout(() => end(false), LOAD_MS)];
    const stop = effect(() => {
      if (preview.hasScript.value) queueMicrotask(() => end(true));
      else if (preview.pageLoaded.value) timers.push(setTimeout(() => end(false), SCRIPT_MS));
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
const sanitize = (text: unknown, maxLength: number) =>
  typeof text === "string" ? text.slice(0, maxLength).replace(/\p{Surrogate}/gu, "\ufffd") : "";

async function execute(preview: Preview, order: PreviewOrder): Promise<Omit<PreviewAnswer, "id">> {
  if (order.action === "open") preview.open(order.port ?? 0, normalizePath(order.path ?? "/"));
  else if (!preview.address.peek() || !preview.hasFrame) return { failure: "empty" };
  else if (order.action === "reload") preview.reload();
  const description: Partial<Description> | undefined = (await waitForScript(preview))
    ? await preview.describe(order.action === "read", DESCRIBE_TIMEOUT_MS)
    : undefined;
  const { port, path } = preview.address.peek() ?? {};
  const status = Math.trunc(Number(description?.status));
  return {
    port,
    path: sanitize(path, MAX_PATH),
    failure: description ? undefined : "silent",
    title: sanitize(description?.title, 256),
    status: status > 0 && status < 1000 ? status : 0,
    outline: sanitize(description?.outline, MaxOutline),
  };
}

/**
 * Executes the agent's preview commands while this is the user's most recently focused tab. It returns a
 * function that stops this.
 */
export function serveAgentCommands(preview: Preview): () => void {
  const { connection } = preview.services;
  const online = computed(() => connection.status.value.kind === "online");
  const offer = () => online.peek() && connection.send({ type: "preview:offer" });
  const stopOffering = online.subscribe(offer);
  addEventListener("focus", offer);
  const stopListening = connection.listen((message) => {
    if (message.type !== "preview:order") return;
    void execute(preview, message).then((answer) =>
      connection.send({ type: "preview:answer", id: message.id, ...answer }),
    );
  });
  return () => {
    stopOffering();
    stopListening();
    removeEventListener("focus", offer);
  };
}
