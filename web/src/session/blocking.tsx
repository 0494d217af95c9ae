import { CirclePause, Layers, SearchX, Unplug } from "lucide-preact";
import type { VNode } from "preact";
import { useAction, useLoad } from "../api/hooks";
import { type ApiError, api } from "../api/http";
import type { Connection } from "../connection/connection";
import { OverLimit } from "../disk/OverLimit";
import { navigate } from "../page/route";
import { FolderReplaced } from "../projects/FolderReplaced";
import type { Session } from "../protocol.gen";
import { asSentence, Failure, InlineError, Loading, Message } from "../ui/Message";
import { HostWarning } from "./Notices";
import { Dot } from "./state";

function Stopped({ session }: { session: Session }) {
  const { busy, error, run } = useAction();
  const why = session.notice?.kind === "stopped" ? session.notice.message : undefined;
  const start = () => run(() => api.start(session.id));
  if (error?.code === "session_limit") return <AtLimit error={error} retry={start} />;
  return (
    <Message icon={CirclePause} title="This session is stopped">
      <p>{why ? asSentence(why) : "Its files are kept."}</p>
      <p>Start it to get a new shell. The Timeline, in the status bar, restores files without starting it.</p>
      <button type="button" class="primary" disabled={busy} onClick={start}>
        Start
      </button>
      {error?.message !== why && <InlineError error={error} />}
      <HostWarning session={session} />
    </Message>
  );
}

function AtLimit({ error, retry }: { error: ApiError; retry(): void }) {
  const sessions = useLoad(api.sessions);
  const stop = useAction();
  return (
    <Message icon={Layers} title="Too many sessions are running">
      <p>{asSentence(error.message)}</p>
      <p>Stopping one ends its programs, keeps its files and opens this one.</p>
      <ul class="session-card">
        {sessions.value
          ?.filter(({ state }) => state !== "stopped")
          .map(({ id, name, project, state }) => (
            <li key={id} class="item">
              <Dot state={state} />
              <span class="grow clip">
                {project.name} / {name}
              </span>
              <button
                type="button"
                class="plain"
                aria-label={`Stop ${name}`}
                disabled={stop.busy}
                onClick={() => stop.run(() => api.stop(id).then(retry))}
              >
                Stop
              </button>
            </li>
          ))}
      </ul>
      <InlineError error={stop.error ?? sessions.error} />
      <button type="button" class="primary" onClick={retry}>
        Try again
      </button>
    </Message>
  );
}

function refusedScreen(error: ApiError, retry: () => void): VNode {
  if (error.code === "session_limit") return <AtLimit error={error} retry={retry} />;
  if (error.code !== "not_found")
    return <Failure title="Cannot open this session" error={error} retry={retry} />;
  return (
    <Message icon={SearchX} title="There is no such session">
      <p>It was removed, or it belongs to someone else.</p>
      <button type="button" class="primary" onClick={() => navigate()}>
        Go to your sessions
      </button>
    </Message>
  );
}

/** Reports whether the page is connected and the session is stopped or paused. */
export function isInactive({ status, session }: Connection): boolean {
  const state = session.value?.state;
  return status.value.kind === "online" && (state === "stopped" || state === "paused");
}

/**
 * Returns the screen to show instead of the panels, if any. If the panels already have content, they stay
 * visible while the connection is down.
 */
export function blockingScreen(connection: Connection, hasContent: boolean): VNode | undefined {
  const status = connection.status.value;
  const session = connection.session.value;
  const retry = () => connection.retry();
  if (status.kind === "refused") return refusedScreen(status.error, retry);
  if (status.kind === "offline") {
    if (hasContent) return undefined;
    return (
      <Message icon={Unplug} title="Cannot reach Carrel">
        <p>Check your network, and that Carrel is running. This page keeps trying.</p>
        <button type="button" class="primary" onClick={retry}>
          Try now
        </button>
      </Message>
    );
  }
  if (status.kind === "connecting" || !session) {
    const starting = session?.state === "starting" || (session?.state === "stopped" && connection.start);
    return <Loading title={starting ? "Starting the sandbox…" : "Connecting…"} />;
  }
  switch (session.state) {
    case "stopped":
      if (session.notice?.code === "disk_full") return <OverLimit session={session} />;
      if (session.notice?.code === "folder_replaced") return <FolderReplaced session={session} />;
      return <Stopped session={session} />;
    case "paused":
      return <OverLimit session={session} />;
    case "starting":
      return <Loading title="Starting the sandbox…" />;
    case "stopping":
      return <Loading title="Stopping the sandbox…" />;
    case "reconnecting":
      return hasContent ? undefined : <Loading title="Reconnecting to the sandbox…" />;
    case "running":
      return undefined;
  }
}
