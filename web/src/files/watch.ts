import type { Connection } from "../connection/connection";
import { KeptChannel } from "../connection/keep";
import { MaxWatched } from "../protocol.gen";

const GATHER_MS = 100;

/** Tells the panels of changes in the folders that they show, over one channel. */
export class FolderWatch {
  private readonly listeners = new Map<string, Set<() => void>>();
  private readonly everything = new Set<() => void>();
  private readonly channel: KeptChannel;
  private timer?: ReturnType<typeof setTimeout>;

  constructor(private readonly connection: Connection) {
    this.channel = new KeptChannel(
      connection,
      (channel) => ({ type: "files:watch", channel, folders: this.folders() }),
      (message) => {
        if (message.type !== "files:changed") return;
        for (const folder of message.folders)
          for (const changed of [...(this.listeners.get(folder) ?? [])]) changed();
        for (const changed of this.everything) changed();
      },
    );
  }

  /**
   * Calls changed after anything directly in the folder changes, until the result is called. It is also
   * called when the folder's watch begins, and again after each break in the connection.
   */
  add(folder: string, changed: () => void): () => void {
    const listeners = this.listeners.get(folder) ?? new Set();
    if (listeners.size === 0) this.rewatch();
    this.listeners.set(folder, listeners.add(changed));
    return () => {
      if (!listeners.delete(changed) || listeners.size > 0) return;
      this.listeners.delete(folder);
      this.rewatch();
    };
  }

  /** Calls changed after a change in any folder that is watched. */
  addAny(changed: () => void): () => void {
    this.everything.add(changed);
    return () => this.everything.delete(changed);
  }

  dispose(): void {
    clearTimeout(this.timer);
    this.channel.dispose();
  }

  /** Beyond the limit, the folders opened last are the ones watched. */
  private folders(): string[] {
    return [...this.listeners.keys()].slice(-MaxWatched);
  }

  private rewatch(): void {
    this.timer ??= setTimeout(() => {
      this.timer = undefined;
      const channel = this.channel.id;
      if (channel) this.connection.send({ type: "files:rewatch", channel, folders: this.folders() });
    }, GATHER_MS);
  }
}
