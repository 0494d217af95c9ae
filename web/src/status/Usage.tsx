import { Cpu, MemoryStick, Plug } from "lucide-preact";
import { useCommands } from "../commands/commands";
import type { Connection } from "../connection/connection";
import { narrow, reveal } from "../page/layout";
import { RestartDialog } from "../session/dialogs";
import { formatMemory } from "../session/memory";
import { openDialog } from "../ui/Dialog";
import { asSentence } from "../ui/Message";
import { toastError } from "../ui/toast";
import type { SandboxStatus } from "./status";

/** The fraction of the memory limit above which the figure is highlighted. */
const HIGH_MEMORY = 0.9;

/** What the status bar's figures need from the session's page. */
interface UsageServices {
  readonly connection: Connection;
  readonly status: SandboxStatus;
  readonly preview: { open(port: number): void };
}

function Ports({ services }: { services: UsageServices }) {
  const ports = services.status.ports.value;
  useCommands(() =>
    ports.map(({ port, refusal }) => ({
      title: `Preview port ${port}`,
      disabled: !!refusal,
      run: () => services.preview.open(port),
    })),
  );
  const maxShown = narrow.value ? 1 : 4;
  const allowedFirst = ports.toSorted((a, b) => Number(!!a.refusal) - Number(!!b.refusal));
  return (
    <fieldset class="row ports" aria-label="Listening ports">
      <Plug />
      {ports.length === 0 && "No ports"}
      {allowedFirst.slice(0, maxShown).map(({ port, refusal }) => (
        <button
          key={port}
          type="button"
          class={refusal ? "refused" : undefined}
          title={refusal ? asSentence(refusal) : `Preview port ${port}`}
          onClick={() => (refusal ? toastError({ message: refusal }) : services.preview.open(port))}
        >
          {port}
        </button>
      ))}
      {ports.length > maxShown && (
        <button
          type="button"
          title="Show the preview, which lists every port"
          onClick={() => reveal("preview")}
        >
          +{ports.length - maxShown}
        </button>
      )}
    </fieldset>
  );
}

/** The sandbox's part of the status bar: CPU, memory and ports. */
export function Usage({ services }: { services: UsageServices }) {
  const session = services.connection.session.value;
  const now = services.status.current.value;
  if (!session) return null;
  const { cpuPercent, memoryMiB } = now ?? {};
  return (
    <>
      {cpuPercent !== undefined && (
        <span class="row figure wide-only" title="CPU use, where 100% is one core">
          <Cpu />
          {cpuPercent}%
        </span>
      )}
      <button
        type="button"
        class={`row figure${(memoryMiB ?? 0) > HIGH_MEMORY * session.memoryMiB ? " highlighted" : ""}`}
        title="The sandbox's memory and its limit. Click to change the limit."
        onClick={() => openDialog(<RestartDialog session={session} />)}
      >
        <MemoryStick />
        {formatMemory(memoryMiB ?? session.memoryMiB)}
        {memoryMiB !== undefined && !narrow.value && ` / ${formatMemory(session.memoryMiB)}`}
      </button>
      {now && <Ports services={services} />}
    </>
  );
}
