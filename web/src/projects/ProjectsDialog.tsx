import "./projects.css";
import { ArchiveRestore, FolderInput, Trash2 } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useAction, useLoad } from "../api/hooks";
import { api } from "../api/http";
import type { Project } from "../protocol.gen";
import { Dialog, openDialog } from "../ui/Dialog";
import { IconButton } from "../ui/IconButton";
import { InlineError } from "../ui/Message";
import { projectsApi, showProjectNote } from "./api";
import { MoveDialog } from "./MoveDialog";
import { RemoveProjectDialog } from "./RemoveProjectDialog";

const FOLDER_STATES = { missing: "Folder missing", replaced: "Folder replaced" };

function Row({ project, children }: { project: Project; children: ComponentChildren }) {
  return (
    <li class="row">
      <div class="grow">
        <div class="row">
          <span class="clip">{project.name}</span>
          {project.folder && <span class="problem">{FOLDER_STATES[project.folder]}</span>}
        </div>
        <div class="clip muted" title={project.path}>
          {project.managed ? "A folder that Carrel made" : project.path}
        </div>
      </div>
      {children}
    </li>
  );
}

const back = () => openDialog(<ProjectsDialog />);

/** Lists the user's projects, removed ones included, with what can be done to each. */
export function ProjectsDialog() {
  const projects = useLoad(api.projects);
  const removed = useLoad(projectsApi.removed);
  const { busy, error, run } = useAction();
  const remove = (project: Project) => openDialog(<RemoveProjectDialog project={project} done={back} />);

  async function restore(project: Project) {
    const restored = await api.addProject({ path: project.path });
    // Another project may have been added at the same path since.
    if (restored.id !== project.id && !restored.note) {
      throw new Error(`That folder is the project “${restored.name}” now. Remove that one first.`);
    }
    showProjectNote(restored);
    projects.reload();
    removed.reload();
  }

  return (
    <Dialog title="Projects">
      {!projects.value && !projects.error && <p>Loading…</p>}
      {projects.value?.length === 0 && <p class="muted">No projects yet. A new session makes one.</p>}
      <ul class="projects" aria-label="Projects">
        {projects.value?.map((project) => (
          <Row key={project.id} project={project}>
            {!project.managed && (
              <IconButton
                icon={FolderInput}
                label={`Change the folder of ${project.name}…`}
                onClick={() => openDialog(<MoveDialog project={project} done={back} />)}
              />
            )}
            <IconButton icon={Trash2} label={`Remove ${project.name}…`} onClick={() => remove(project)} />
          </Row>
        ))}
      </ul>
      {!!removed.value?.length && (
        <>
          <h3>Removed</h3>
          <p class="muted">These keep their files, home and Timeline.</p>
          <ul class="projects" aria-label="Removed projects">
            {removed.value.toReversed().map((project) => (
              <Row key={project.id} project={project}>
                <IconButton
                  icon={ArchiveRestore}
                  label={`Bring back ${project.name}`}
                  disabled={busy}
                  onClick={() => run(() => restore(project))}
                />
                <IconButton
                  icon={Trash2}
                  label={`Delete ${project.name} for good…`}
                  onClick={() => remove(project)}
                />
              </Row>
            ))}
          </ul>
        </>
      )}
      <InlineError error={error ?? projects.error ?? removed.error} />
    </Dialog>
  );
}
