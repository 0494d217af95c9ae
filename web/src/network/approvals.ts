import { signal } from "@preact/signals";
import type { Connection } from "../connection/connection";
import type { Approval } from "../protocol.gen";

/** The session's pending approvals, oldest first. */
export class Approvals {
  readonly list = signal<readonly Approval[]>([]);
  readonly dispose: () => void;

  constructor(connection: Connection) {
    this.dispose = connection.listen((message) => {
      if (message.type === "auth:ok") connection.send({ type: "approvals:watch" });
      else if (message.type === "approvals") this.list.value = message.approvals;
    });
  }
}
