import { Bug } from "lucide-preact";
import { useEffect, useRef } from "preact/hooks";
import { useCommands } from "../commands/commands";
import { focusPane } from "../page/layout";
import { debugCommands } from "./commands";
import { debuggingOf } from "./debugging";
import { BreakpointGutters } from "./gutters";
import { locationLabel, stateOf } from "./labels";
import type { DebugServices } from "./services";
import { isLive } from "./watch";

/**
 * The selected program's status bar item. It also runs the parts of the debugger that must work while the
 * panel is closed.
 */
export function ProgramStatus({ services }: { services: DebugServices }) {
  const debugging = debuggingOf(services);
  const gutters = useRef<BreakpointGutters | undefined>(undefined);
  useEffect(() => debugging.follow(), [debugging]);
  useEffect(() => {
    gutters.current = new BreakpointGutters(debugging);
    return () => gutters.current?.dispose();
  }, [debugging]);
  useCommands(() => debugCommands(debugging, gutters.current));

  const program = debugging.program.value;
  if (!program || !isLive(program)) return null;
  const place = program.stop && locationLabel(program.stop.place);
  function show() {
    const focus = debugging.focus.peek();
    focusPane("debugger");
    if (focus) debugging.open(focus.place);
  }
  return (
    <button
      type="button"
      class={program.stop ? "row figure highlighted" : "row figure"}
      title="Show the debugger"
      onClick={show}
    >
      <Bug />
      <span class="debug-place clip" aria-live="polite">
        {place ? `Stopped at ${place}` : stateOf(program)}
      </span>
    </button>
  );
}
