// The Timeline's entry points: the status bar and the palette. The panel loads when it is first shown.

import { History } from "lucide-preact";
import { useCommands } from "../commands/commands";
import type { EditorServices } from "../editor/services";
import { toastError } from "../ui/toast";

function show(services: EditorServices): void {
  import("./TimelinePanel").then(({ TimelinePanel }) => {
    services.editor.show({
      key: "timeline",
      title: "Timeline",
      icon: History,
      content: <TimelinePanel services={services} />,
    });
    services.editor.focus();
  }, toastError);
}

export function TimelineStatus({ services }: { services: EditorServices }) {
  useCommands(() => [
    { title: "Go to Timeline", run: () => show(services) },
    {
      title: "Take a checkpoint…",
      run: () => void import("./dialogs").then(({ askToTake }) => askToTake(services), toastError),
    },
  ]);
  return (
    <button type="button" class="row figure" aria-label="Timeline" onClick={() => show(services)}>
      <History />
      <span class="wide-only">Timeline</span>
    </button>
  );
}
