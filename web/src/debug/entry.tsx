// The debugger's entry points: its pane and the status bar. The rest loads when it is first needed.

import type { DebugServices } from "./services";
import "./status.css";
import { ShieldAlert } from "lucide-preact";
import { useLoad } from "../api/hooks";
import { isShown } from "../page/layout";
import { Countdown } from "../ui/Countdown";
import { Failure, Loading } from "../ui/Message";
import { toastError } from "../ui/toast";

const load = () =>
  import("./index").catch(() => {
    throw new Error("The debugger's code did not load. Check the connection, then reload the page.");
  });

function Panel({ services }: { services: DebugServices }) {
  const { value: code, error } = useLoad(load);
  if (code) return <code.DebugPanel services={services} />;
  if (error)
    return <Failure title="Cannot show the debugger" error={error} retry={() => location.reload()} />;
  return <Loading title="Loading the debugger…" />;
}

export function DebugPane({ services }: { services: DebugServices }) {
  return isShown("debugger") && services.terminals.loaded.value ? <Panel services={services} /> : null;
}

function Program({ services }: { services: DebugServices }) {
  const { value: code } = useLoad(load);
  return code ? <code.ProgramStatus services={services} /> : null;
}

function Grant({ services, ends, sidecar }: { services: DebugServices; ends: string; sidecar?: boolean }) {
  const title = `Agents with an MCP token may debug in this session.${sidecar ? " The sidecar runs, and can read any process." : ""}`;
  return (
    <fieldset class="row debug-grant" aria-label="Debug grant" title={title}>
      <ShieldAlert />
      <span>{sidecar ? "Debug grant and sidecar" : "Debug grant"}</span>
      <Countdown until={ends} />
      <button
        type="button"
        aria-label="End the grant"
        onClick={() => services.debug.endGrant().catch(toastError)}
      >
        End
      </button>
    </fieldset>
  );
}

export function DebugStatus({ services }: { services: DebugServices }) {
  const state = services.debug.state.value;
  const needed = isShown("debugger") || !!state?.programs.length || services.editor.files.value.length > 0;
  return (
    <>
      {state?.grant_ends && <Grant services={services} ends={state.grant_ends} sidecar={state.sidecar} />}
      {needed && services.terminals.loaded.value && <Program services={services} />}
    </>
  );
}
