import { useEffect, useMemo } from "preact/hooks";
import { followSession } from "../agent/notify";
import { titleMark } from "../agent/state";
import { EditorStatus } from "../editor/EditorStatus";
import { Prompt } from "../network/entry";
import type { Me } from "../protocol.gen";
import { Notices, Warnings } from "../session/Notices";
import { isDormant, obstacle } from "../session/obstacle";
import { TerminalStatus } from "../terminal/TerminalStatus";
import { Bench } from "./bench";
import { Dormant } from "./Dormant";
import { Header } from "./Header";
import { isShown } from "./layout";
import { Panes, RegionToggles } from "./Panes";
import { takeChoice } from "./route";
import { StatusBar } from "./StatusBar";

/** One session's page. It owns the connection, and the state of each panel. */
export function Workbench({ id, me }: { id: string; me: Me }) {
  const bench = useMemo(() => new Bench(id, takeChoice(id)), [id]);
  useEffect(() => () => bench.dispose(), [bench]);
  useEffect(() => followSession(bench), [bench]);
  const { connection, terminals } = bench;

  const session = connection.session.value;
  const title = session ? `${session.project.name} · Carrel` : "Carrel";
  const mark = titleMark(bench);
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
          <Dormant bench={bench} session={session}>
            {instead}
          </Dormant>
        ) : (
          instead
        )}
        <div class="panels" hidden={instead !== undefined}>
          {!instead && <Warnings session={session} />}
          <div class="panels-body">
            <Notices connection={connection}>
              <Prompt bench={bench} />
            </Notices>
            <Panes bench={bench} shown={instead === undefined} />
          </div>
        </div>
      </main>
      <StatusBar bench={bench}>
        {!instead && isShown("editor") && <EditorStatus bench={bench} />}
        {!instead && isShown("terminal") && <TerminalStatus terminals={terminals} />}
      </StatusBar>
    </>
  );
}
