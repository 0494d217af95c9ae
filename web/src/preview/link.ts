import { effect } from "@preact/signals";
import { call, session } from "../api/http";
import type { Connection } from "../connection/connection";
import type { NewPreview, PreviewLink } from "../protocol.gen";
import type { SandboxStatus } from "../status/status";

/** The most ports that this browser is authorized for automatically. */
const MAX_ADMITTED = 16;
/** Well within the day that a preview's cookie lasts. */
const RENEW_MS = 3_600_000;

export function newLink(id: string, target: NewPreview): Promise<PreviewLink> {
  return call("POST", `${session(id)}/previews`, target);
}

/**
 * Keeps a cookie in this browser for each listening port, so that a page can call a server that started after
 * it loaded. It returns a function that stops this.
 */
export function admitToPorts(connection: Connection, status: SandboxStatus): () => void {
  let admitted = new Set<number>();
  async function admit(port: number): Promise<void> {
    admitted.add(port);
    try {
      const { url } = await newLink(connection.id, { port });
      await fetch(url, { mode: "no-cors", credentials: "include" });
    } catch {
      admitted.delete(port);
    }
  }
  function admitNew(): void {
    const allowed = status.ports.value.filter(({ refusal }) => !refusal).slice(0, MAX_ADMITTED);
    for (const { port } of allowed) if (!admitted.has(port)) void admit(port);
  }
  const stop = effect(admitNew);
  const renewal = setInterval(() => {
    admitted = new Set();
    admitNew();
  }, RENEW_MS);
  return () => {
    stop();
    clearInterval(renewal);
  };
}
