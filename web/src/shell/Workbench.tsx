import { useEffect, useMemo } from "preact/hooks";
import { Connection } from "../connection/connection";
import type { Me } from "../protocol.gen";
import { Notices } from "../session/Notices";
import { obstacle } from "../session/obstacle";
import { TerminalPanel } from "../terminal/TerminalPanel";
import { TerminalStatus } from "../terminal/TerminalStatus";
import { Terminals } from "../terminal/terminals";
import { toastError } from "../ui/toast";
import { Header } from "./Header";
import { StatusBar } from "./StatusBar";

/** One session's page. It owns the connection, and the state of each panel. */
export function Workbench({ id, me }: { id: string; me: Me }) {
  const [connection, terminals] = useMemo(() => {
    const made = new Connection(id);
    made.listen((message) => message.type === "error" && toastError(message));
    return [made, new Terminals(made)] as const;
  }, [id]);
  useEffect(
    () => () => {
      terminals.dispose();
      connection.close();
    },
    [connection, terminals],
  );

  const session = connection.session.value;
  const title = session ? `${session.project.name} · Carrel` : "Carrel";
  useEffect(() => {
    document.title = title;
    return () => {
      document.title = "Carrel";
    };
  }, [title]);

  const instead = obstacle(connection, terminals.known.value);
  return (
    <>
      <Header me={me} session={session} />
      <main>
        <h1 class="unseen">{title}</h1>
        {instead}
        <div class="panels" hidden={instead !== undefined}>
          <Notices connection={connection} />
          <TerminalPanel terminals={terminals} shown={instead === undefined} />
        </div>
      </main>
      <StatusBar connection={connection}>{!instead && <TerminalStatus terminals={terminals} />}</StatusBar>
    </>
  );
}
