import { ChevronsUpDown, Plus, RotateCw, Square, Trash2 } from "lucide-preact";
import { useLoad } from "../api/hooks";
import { api } from "../api/http";
import type { Session } from "../protocol.gen";
import { openDialog } from "../ui/Dialog";
import { Problem } from "../ui/Message";
import { Item, Popover } from "../ui/Popover";
import { RemoveDialog, RestartDialog, StopDialog } from "./dialogs";
import { NewSessionDialog } from "./NewSessionDialog";
import { SessionList } from "./SessionList";

function Choices({ current }: { current?: Session }) {
  const { value: sessions, error } = useLoad(api.sessions);
  return (
    <>
      <Problem error={error} />
      {!sessions && !error && <p class="muted">Loading sessions…</p>}
      {sessions?.length === 0 && <p class="muted">No sessions yet.</p>}
      {sessions && <SessionList sessions={sessions} current={current?.id} />}
      <hr />
      <Item
        icon={Plus}
        label="New session…"
        run={() => openDialog(<NewSessionDialog project={current?.project.id} />)}
      />
      {current && current.state !== "stopped" && (
        <>
          <Item
            icon={RotateCw}
            label="Restart this session…"
            run={() => openDialog(<RestartDialog session={current} />)}
          />
          <Item
            icon={Square}
            label="Stop this session…"
            run={() => openDialog(<StopDialog session={current} />)}
          />
        </>
      )}
      {current && (
        <Item
          icon={Trash2}
          label="Remove this session…"
          run={() => openDialog(<RemoveDialog session={current} />)}
        />
      )}
    </>
  );
}

export function Switcher({ current }: { current?: Session }) {
  return (
    <>
      <button type="button" class="switcher" popovertarget="sessions" title="Switch session">
        {current && <span class="unseen">Sessions: </span>}
        <span class="clip">{current?.project.name ?? "Sessions"}</span>
        {current && current.name !== current.project.name && <span class="clip muted">/ {current.name}</span>}
        <ChevronsUpDown />
      </button>
      <Popover id="sessions" label="Sessions">
        <Choices current={current} />
      </Popover>
    </>
  );
}
