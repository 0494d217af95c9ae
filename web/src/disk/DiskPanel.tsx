import "./disk.css";
import { CornerLeftUp, File, Folder, RotateCw, Trash2 } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { useAction } from "../api/hooks";
import { call, sessionRoute } from "../api/http";
import type { DiskEntry, DiskUse } from "../protocol.gen";
import { closeDialog, Dialog, openDialog } from "../ui/Dialog";
import { IconButton } from "../ui/IconButton";
import { InlineError } from "../ui/Message";
import { formatBytes } from "../ui/size";

/** A large project takes a while to walk or to delete. */
const TIMEOUT_MS = 600_000;

const requestDisk = (method: "GET" | "DELETE", id: string, path: string) =>
  call<DiskUse>(method, `${sessionRoute(id)}/disk?${new URLSearchParams({ path })}`, undefined, TIMEOUT_MS);

function Summary({ use }: { use: DiskUse }) {
  const { used, allowance, held, free } = use;
  return (
    <>
      {allowance > 0 && (
        <meter aria-label="Disk allowance" value={used} max={allowance} high={0.9 * allowance} />
      )}
      <p class="muted">
        {formatBytes(used)} used{allowance > 0 && ` of ${formatBytes(allowance)}`}
        {held > 0 && `, ${formatBytes(held)} of it in deleted files that are still open`}. The disk has{" "}
        {formatBytes(free)} free.
      </p>
    </>
  );
}

function ConfirmDelete({ entry, run }: { entry: DiskEntry; run(): void }) {
  const go = () => {
    closeDialog();
    run();
  };
  return (
    <Dialog title={`Delete ${formatBytes(entry.size)}?`} action={{ label: "Delete", danger: true, run: go }}>
      <code>{entry.path}</code>
      <p>
        {entry.folder && "A folder is deleted with everything in it. "}Deleted files do not go to a trash.
      </p>
    </Dialog>
  );
}

interface Props {
  id: string;
  /** Renders the content above the list, given the latest measurement. */
  children?(use?: DiskUse): ComponentChildren;
}

/** Shows what fills a project, largest first, and deletes it. It needs no running sandbox. */
export function DiskPanel({ id, children }: Props) {
  const [{ trail, use }, show] = useState<{ trail: string[]; use?: DiskUse }>({ trail: [] });
  const { busy, error, run } = useAction();
  const folder = trail.at(-1);
  const open = (trail: string[]) =>
    run(async () => show({ trail, use: await requestDisk("GET", id, trail.at(-1) ?? "") }));
  const remove = (path: string) =>
    run(async () => show({ trail, use: await requestDisk("DELETE", id, path) }));
  useEffect(() => void open([]), []);

  return (
    <section class="disk" aria-label="Disk" aria-busy={busy}>
      {children?.(use)}
      {use && <Summary use={use} />}
      <header class="row">
        {folder && (
          <IconButton icon={CornerLeftUp} label="Up one folder" onClick={() => open(trail.slice(0, -1))} />
        )}
        <h3 class="grow">{folder ?? "The project and its home"}</h3>
        {busy && <span class="muted">Measuring…</span>}
        <IconButton icon={RotateCw} label="Measure again" onClick={() => open(trail)} />
      </header>
      <InlineError error={error} />
      <ul>
        {use?.entries.map((entry) => {
          const name = folder ? entry.path.slice(folder.length + 1) : entry.path;
          const confirm = () => openDialog(<ConfirmDelete entry={entry} run={() => remove(entry.path)} />);
          return (
            <li key={entry.path} class="row">
              {entry.folder ? (
                <button type="button" class="item grow" onClick={() => open([...trail, entry.path])}>
                  <Folder />
                  <span class="clip">{name}</span>
                </button>
              ) : (
                <span class="item grow">
                  <File />
                  <span class="clip">{name}</span>
                </span>
              )}
              <span class="size">{formatBytes(entry.size)}</span>
              {folder && (
                <IconButton icon={Trash2} label={`Delete ${name}`} disabled={busy} onClick={confirm} />
              )}
            </li>
          );
        })}
      </ul>
      {use?.entries.length === 0 && <p class="muted">This folder is empty.</p>}
      {use?.more && <p class="muted">{use.more} smaller entries are not shown.</p>}
    </section>
  );
}
