import { FolderX } from "lucide-preact";
import { useAction } from "../api/hooks";
import { api } from "../api/http";
import type { Session } from "../protocol.gen";
import { openDialog } from "../ui/Dialog";
import { InlineError, Message } from "../ui/Message";
import { projectsApi } from "./api";
import { MoveDialog } from "./MoveDialog";

/** The screen for a session that stopped because its project's folder was replaced by another. */
export function FolderReplaced({ session: { id, project } }: { session: Session }) {
  const { busy, error, run } = useAction();
  async function accept() {
    await projectsApi.move(project.id, project.path);
    await api.start(id);
  }
  return (
    <Message icon={FolderX} title="This project's folder was replaced">
      <p>
        Another folder is now at <code>{project.path}</code>, so the session is stopped. Whichever folder you
        choose, the project keeps its home, and the Timeline of the earlier folder.
      </p>
      <div class="row">
        <button type="button" class="plain" onClick={() => openDialog(<MoveDialog project={project} />)}>
          Find the earlier folder…
        </button>
        <button type="button" class="primary" disabled={busy} onClick={() => run(accept)}>
          Use the new folder
        </button>
      </div>
      <InlineError error={error} />
    </Message>
  );
}
