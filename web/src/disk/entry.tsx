import { HardDrive } from "lucide-preact";
import { useCommands } from "../commands/commands";
import type { EditorServices } from "../editor/services";
import { DiskPanel } from "./DiskPanel";

/** The Disk panel's entry points: the status bar and the palette. */
export function DiskStatus({ services }: { services: EditorServices }) {
  function show() {
    const content = <DiskPanel id={services.connection.id} />;
    services.editor.show({ key: "disk", title: "Disk", icon: HardDrive, content });
    services.editor.focus();
  }
  useCommands(() => [{ title: "Go to Disk", run: show }]);
  return (
    <button type="button" class="row figure wide-only" title="See what fills the project" onClick={show}>
      <HardDrive />
      Disk
    </button>
  );
}
