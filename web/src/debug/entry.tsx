// The ways into the debugger: its pane and the status bar. The rest loads when it is first needed.

import "./status.css";
import { ShieldAlert } from "lucide-preact";
import { useLoad } from "../api/hooks";
import type { Bench } from "../shell/bench";
import { isShown } from "../shell/layout";
import { Countdown } from "../ui/Countdown";
import { Failure, Loading } from "../ui/Message";
import { toastError } from "../ui/toast";

const load = () =>
  import("./index").catch(() => {
    throw new Error("The debugger's code did not load. Check the connection, then reload the page.");
  });

function Panel({ bench }: { bench: Bench }) {
  const { value: code, error } = useLoad(load);
  if (code) return <code.DebugPanel bench={bench} />;
  if (error)
    return <Failure title="Cannot show the debugger" error={error} retry={() => location.reload()} />;
  return <Loading title="Loading the debugger…" />;
}

export function DebugPane({ bench }: { bench: Bench }) {
  return isShown("debugger") && bench.terminals.known.value ? <Panel bench={bench} /> : null;
}

function Program({ bench }: { bench: Bench }) {
  const { value: code } = useLoad(load);
  return code ? <code.ProgramStatus bench={bench} /> : null;
}

function Grant({ bench, ends, sidecar }: { bench: Bench; ends: string; sidecar?: boolean }) {
  const title = `Agents with an MCP token may debug in this session.${sidecar ? " The sidecar runs, and can read any process." : ""}`;
  return (
    <fieldset class="row debug-grant" aria-label="Debug grant" title={title}>
      <ShieldAlert />
      <span>{sidecar ? "Debug grant and sidecar" : "Debug grant"}</span>
      <Countdown until={ends} />
      <button
        type="button"
        aria-label="End the grant"
        onClick={() => bench.debug.endGrant().catch(toastError)}
      >
        End
      </button>
    </fieldset>
  );
}

export function DebugStatus({ bench }: { bench: Bench }) {
  const state = bench.debug.state.value;
  const needed = isShown("debugger") || !!state?.programs.length || bench.editor.files.value.length > 0;
  return (
    <>
      {state?.grant_ends && <Grant bench={bench} ends={state.grant_ends} sidecar={state.sidecar} />}
      {needed && bench.terminals.known.value && <Program bench={bench} />}
    </>
  );
}
