import { useEffect, useMemo } from "preact/hooks";
import { followSession } from "../agent/notify";
import { titleMark } from "../agent/state";
import { EditorStatus } from "../editor/EditorStatus";
import { Prompt } from "../network/entry";
import { isShown } from "../page/layout";
import { takeChoice } from "../page/route";
import type { Me } from "../protocol.gen";
import { Notices, Warnings } from "../session/Notices";
import { isDormant, obstacle } from "../session/obstacle";
import { TerminalStatus } from "../terminal/TerminalStatus";
import { Dormant } from "./Dormant";
import { Header } from "./Header";
import { Panes, RegionToggles } from "./Panes";
import { StatusBar } from "./StatusBar";
import { SessionServices } from "./services";

/**
 * One session's page. It owns the session's services, and lays out the header, the panels and the status bar.
 */
export function Workbench({ id, me }: { id: string; me: Me }) {
  const services = useMemo(() => new SessionServices(id, takeChoice(id)), [id]);
  useEffect(() => () => services.dispose(), [services]);
  useEffect(() => followSession(services.connection, services.approvals), [services]);
  const { connection, terminals } = services;

  const session = connection.session.value;
  const title = session ? `${session.project.name} · Carrel` : "Carrel";
  const mark = titleMark(connection, services.approvals);
  useEffect(() => {
    document.title = mark + title;
    return () => {
      document.title = "Carrel";
    };
  }, [mark, title]);

  const instead = obstacle(connection, terminals.known.value);
  return (
    <>
      <Header me={me} session={session}>
        {!instead && <RegionToggles />}
      </Header>
      <main>
        <h1 class="unseen">{title}</h1>
        {session && isDormant(connection) ? (
          <Dormant editor={services.editor} session={session}>
            {instead}
          </Dormant>
        ) : (
          instead
        )}
        <div class="panels" hidden={instead !== undefined}>
          {!instead && <Warnings session={session} />}
          <div class="panels-body">
            <Notices connection={connection}>
              <Prompt services={services} />
            </Notices>
            <Panes services={services} shown={instead === undefined} />
          </div>
        </div>
      </main>
      <StatusBar services={services}>
        {!instead && isShown("editor") && <EditorStatus editor={services.editor} />}
        {!instead && isShown("terminal") && <TerminalStatus terminals={terminals} />}
      </StatusBar>
    </>
  );
}
