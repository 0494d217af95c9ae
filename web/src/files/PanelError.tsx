import { RotateCw, Unplug } from "lucide-preact";
import type { ApiError } from "../api/http";
import type { Connection } from "../connection/connection";
import { RestartDialog } from "../session/dialogs";
import { openDialog } from "../ui/Dialog";
import { asSentence, Failure, Message } from "../ui/Message";

/** An error that fills a panel, with a button to retry or to restart the session. */
export function PanelError({
  connection,
  ...failure
}: {
  connection: Connection;
  title: string;
  error: ApiError;
  retry(): void;
}) {
  const session = connection.session.value;
  if (failure.error.code !== "restart_needed" || !session) return <Failure {...failure} />;
  return (
    <Message icon={RotateCw} title="This session needs a restart">
      <p>{asSentence(failure.error.message)}</p>
      <button type="button" class="primary" onClick={() => openDialog(<RestartDialog session={session} />)}>
        Restart…
      </button>
    </Message>
  );
}

export function OfflineNote({ children }: { children: string }) {
  return (
    <p class="panel-note row muted" role="status">
      <Unplug />
      Offline. {children}
    </p>
  );
}
