import { batch, signal } from "@preact/signals";
import { call, sessionRoute } from "../api/http";
import type { Connection } from "../connection/connection";
import type { ConsoleEntries, ConsoleEntry } from "../protocol.gen";
import { toastError } from "../ui/toast";

/** A copy of the server's log of what the session's previews reported. The server bounds it. */
export class ConsoleLog {
  readonly entries = signal<readonly ConsoleEntry[]>([]);
  /** Undefined until the server's first message. */
  readonly enabled = signal<boolean | undefined>(undefined);
  readonly dropped = signal(0);
  readonly evicted = signal(0);
  readonly dispose: () => void;

  private cursor = 0;

  constructor(private readonly connection: Connection) {
    this.dispose = connection.listen((message) => {
      if (message.type === "auth:ok") connection.send({ type: "console:watch", after: this.cursor });
      else if (message.type === "console:entries") this.receive(message);
    });
  }

  /** Empties the log for every viewer. */
  clear(): void {
    call("DELETE", `${sessionRoute(this.connection.id)}/console`).catch(toastError);
  }

  private receive(page: ConsoleEntries): void {
    // A watch that was replaced may have sent these entries already.
    const end = page.entries[0]?.seq ?? page.next + 1;
    const kept = this.entries.peek().filter(({ seq }) => seq >= page.first && seq < end);
    this.cursor = page.next;
    batch(() => {
      this.entries.value = [...kept, ...page.entries];
      this.enabled.value = page.enabled;
      this.dropped.value = page.dropped;
      this.evicted.value = page.evicted;
    });
  }
}
