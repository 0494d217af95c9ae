import { useState } from "preact/hooks";
import { useAction } from "../api/hooks";
import type { Project } from "../protocol.gen";
import { closeDialog, Dialog } from "../ui/Dialog";
import { InlineError } from "../ui/Message";
import { TextField } from "../ui/TextField";
import { MAX_PATH, projectsApi, showProjectNote } from "./api";

/** Asks where a project's folder is now. */
export function MoveDialog({ project, done = closeDialog }: { project: Project; done?(): void }) {
  const [path, setPath] = useState(project.path);
  const { busy, error, run } = useAction();
  async function move() {
    showProjectNote(await projectsApi.move(project.id, path.trim()));
    done();
  }
  return (
    <Dialog
      title={`Where is “${project.name}” now?`}
      action={{ label: busy ? "Changing…" : "Use this folder", disabled: busy, run: () => run(move) }}
    >
      <p>
        Move or rename the folder yourself, and give its new path here. The project keeps its sessions, home
        and Timeline. Sessions that still run on the old path are stopped.
      </p>
      <TextField label="Full path of the folder" required maxLength={MAX_PATH} value={path} set={setPath} />
      <InlineError error={error} />
    </Dialog>
  );
}
