import { Bug } from "lucide-preact";
import { useEffect, useRef } from "preact/hooks";
import { useCommands } from "../commands/commands";
import { enter } from "../page/layout";
import { debugCommands } from "./commands";
import { debuggingOf } from "./debugging";
import { Margins } from "./margins";
import type { DebugServices } from "./services";
import { isLive } from "./watch";
import { placeOf, stateOf } from "./words";

/**
 * The selected program's status bar item. It also runs the parts of the debugger that must work while the
 * panel is closed.
 */
export function ProgramStatus({ services }: { services: DebugServices }) {
  const debugging = debuggingOf(services);
  const margins = useRef<Margins | undefined>(undefined);
  useEffect(() => debugging.follow(), [debugging]);
  useEffect(() => {
    margins.current = new Margins(debugging);
    return () => margins.current?.dispose();
  }, [debugging]);
  useCommands(() => debugCommands(debugging, margins.current));

  const program = debugging.program.value;
  if (!program || !isLive(program)) return null;
  const place = program.stop && placeOf(program.stop.place);
  function show() {
    const focus = debugging.focus.peek();
    enter("debugger");
    if (focus) debugging.open(focus.place);
  }
  return (
    <button
      type="button"
      class={program.stop ? "row figure tight" : "row figure"}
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
