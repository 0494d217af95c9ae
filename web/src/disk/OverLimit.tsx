import { HardDrive } from "lucide-preact";
import { useAction } from "../api/hooks";
import { api } from "../api/http";
import type { DiskUse, Session } from "../protocol.gen";
import { RestartDialog } from "../session/dialogs";
import { openDialog } from "../ui/Dialog";
import { InlineError, Message } from "../ui/Message";
import { DiskPanel } from "./DiskPanel";

/** The screen for a session that cannot run because it is over a disk limit. */
export function OverLimit({ session }: { session: Session }) {
  const { busy, error, run } = useAction();
  const paused = session.state === "paused";
  const explain = (use?: DiskUse) => (
    <Message icon={HardDrive} title={paused ? "This session is paused" : "This session cannot start"}>
      <p>{use ? (use.message ?? "There is room again.") : session.notice?.message}</p>
      {paused && (
        <p>Its programs are frozen, and go on when you resume. If one keeps writing, restart instead.</p>
      )}
      <div class="row">
        {paused && (
          <button type="button" class="plain" onClick={() => openDialog(<RestartDialog session={session} />)}>
            Restart…
          </button>
        )}
        <button
          type="button"
          class="primary"
          disabled={busy || !!use?.breach}
          onClick={() => run(() => api.start(session.id))}
        >
          {paused ? "Resume" : "Start"}
        </button>
      </div>
      <InlineError error={error} />
    </Message>
  );
  return <DiskPanel id={session.id}>{explain}</DiskPanel>;
}
