import { HardDrive } from "lucide-preact";
import { useCommands } from "../commands/commands";
import type { Bench } from "../shell/bench";
import { DiskPanel } from "./DiskPanel";

/** The way into the Disk panel, from the status bar and the palette. */
export function DiskStatus({ bench }: { bench: Bench }) {
  function show() {
    const content = <DiskPanel id={bench.connection.id} />;
    bench.editor.show({ key: "disk", title: "Disk", icon: HardDrive, content });
    bench.editor.focus();
  }
  useCommands(() => [{ title: "Go to Disk", run: show }]);
  return (
    <button type="button" class="row figure wide-only" title="See what fills the project" onClick={show}>
      <HardDrive />
      Disk
    </button>
  );
}
