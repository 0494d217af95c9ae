import { BugPlay, CloudOff, Plug } from "lucide-preact";
import { showKeys } from "../commands/commands";
import { OfflineNote } from "../files/PanelError";
import { IconButton } from "../ui/IconButton";
import { Loading, Message } from "../ui/Message";
import { Split } from "../ui/Split";
import { askToAttach } from "./AttachPicker";
import { BreakpointList } from "./BreakpointList";
import { controls } from "./controls";
import { DebugConsole } from "./DebugConsole";
import { type Debugging, debuggingOf } from "./debugging";
import { askToLaunch } from "./LaunchDialog";
import { Options } from "./Options";
import { Programs } from "./Programs";
import { StopDetails } from "./StopDetails";
import type { DebugServices } from "./services";

function Toolbar({ debugging }: { debugging: Debugging }) {
  const offline = !debugging.services.connection.ready.value;
  return (
    <div class="bar">
      <h2 class={debugging.program.value ? "visually-hidden" : undefined}>Debugger</h2>
      {debugging.program.value &&
        controls(debugging).map(({ label, icon, keys, disabled, run }) => (
          // aria-disabled, because a disabled button would lose the focus at each step.
          <IconButton
            key={keys}
            icon={icon}
            label={label}
            keys={showKeys(keys)}
            aria-disabled={disabled}
            onClick={() => disabled || run()}
          />
        ))}
      <span class="grow" />
      <IconButton
        icon={BugPlay}
        label="Start a program or a test…"
        disabled={offline}
        onClick={() => askToLaunch(debugging)}
      />
      <IconButton
        icon={Plug}
        label="Attach to a process…"
        disabled={offline}
        onClick={() => askToAttach(debugging)}
      />
    </div>
  );
}

export function DebugPanel({ services }: { services: DebugServices }) {
  const debugging = debuggingOf(services);
  const [state, program, focus] = [
    services.debug.state.value,
    debugging.program.value,
    debugging.focus.value,
  ];
  const offline = services.connection.status.value.kind === "offline";
  if (!state && !offline) return <Loading title="Loading the debugger…" />;
  if (!state)
    return (
      <Message icon={CloudOff} title="Not connected">
        <p>The debugger will show when the connection is back.</p>
      </Message>
    );
  return (
    <section class="panel debugger" aria-label="Debugger">
      <Toolbar debugging={debugging} />
      {offline && <OfflineNote>This may be out of date.</OfflineNote>}
      <Split
        name="debug-console"
        label="Height of the debug console"
        initial={68}
        stacked
        shown={[true, !!program]}
      >
        <div class="debug-scroll">
          <Programs debugging={debugging} />
          {focus && <StopDetails key={focus.id} debugging={debugging} focus={focus} />}
          <BreakpointList debugging={debugging} />
          <Options debugging={debugging} state={state} />
        </div>
        {program && <DebugConsole debugging={debugging} program={program} />}
      </Split>
    </section>
  );
}
