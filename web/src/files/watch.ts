import type { Connection } from "../connection/connection";
import { PersistentChannel } from "../connection/persistent";
import { MaxWatched } from "../protocol.gen";

const BATCH_MS = 100;

/** Notifies the panels of changes in the folders that they show, over one shared channel. */
export class FolderWatch {
  private readonly listeners = new Map<string, Set<() => void>>();
  private readonly anyListeners = new Set<() => void>();
  private readonly channel: PersistentChannel;
  private timer?: ReturnType<typeof setTimeout>;

  constructor(private readonly connection: Connection) {
    this.channel = new PersistentChannel(
      connection,
      (channel) => ({ type: "files:watch", channel, folders: this.folders() }),
      (message) => {
        if (message.type !== "files:changed") return;
        for (const folder of message.folders)
          for (const changed of [...(this.listeners.get(folder) ?? [])]) changed();
        for (const changed of this.anyListeners) changed();
      },
    );
  }

  /**
   * Calls `changed` after any direct child of the folder changes, when the watch begins, and after each
   * reconnection. It returns a function that unsubscribes.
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
    this.anyListeners.add(changed);
    return () => this.anyListeners.delete(changed);
  }

  dispose(): void {
    clearTimeout(this.timer);
    this.channel.dispose();
  }

  /** Returns the folders to watch. Beyond the limit, only the most recently added folders are watched. */
  private folders(): string[] {
    return [...this.listeners.keys()].slice(-MaxWatched);
  }

  private rewatch(): void {
    this.timer ??= setTimeout(() => {
      this.timer = undefined;
      const channel = this.channel.id;
      if (channel) this.connection.send({ type: "files:rewatch", channel, folders: this.folders() });
    }, BATCH_MS);
  }
}
