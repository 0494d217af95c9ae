// The ways into the Timeline: the status bar and the palette. The panel loads when it is first shown.

import { History } from "lucide-preact";
import { useCommands } from "../commands/commands";
import type { Bench } from "../shell/bench";
import { toastError } from "../ui/toast";

function show(bench: Bench): void {
  import("./TimelinePanel").then(({ TimelinePanel }) => {
    bench.editor.show({
      key: "timeline",
      title: "Timeline",
      icon: History,
      content: <TimelinePanel bench={bench} />,
    });
    bench.editor.focus();
  }, toastError);
}

export function TimelineStatus({ bench }: { bench: Bench }) {
  useCommands(() => [
    { title: "Go to Timeline", run: () => show(bench) },
    {
      title: "Take a checkpoint…",
      run: () => void import("./dialogs").then(({ askToTake }) => askToTake(bench), toastError),
    },
  ]);
  return (
    <button type="button" class="row figure" aria-label="Timeline" onClick={() => show(bench)}>
      <History />
      <span class="wide-only">Timeline</span>
    </button>
  );
}
