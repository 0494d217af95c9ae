// The Network panel's entry points: the status bar, the palette and the approval prompt.

import "./network.css";
import { Bug, Globe } from "lucide-preact";
import { useState } from "preact/hooks";
import { useCommands } from "../commands/commands";
import { type Approval, AskDebug } from "../protocol.gen";
import { Banner } from "../session/Notices";
import { openDialog } from "../ui/Dialog";
import { ApprovalButtons, ApprovalText } from "./Approval";
import { NetworkPanel, type NetworkServices } from "./NetworkPanel";
import { SecretDialog } from "./Secrets";

function show(services: NetworkServices): void {
  services.editor.show({
    key: "network",
    title: "Network",
    icon: Globe,
    content: <NetworkPanel services={services} />,
  });
  services.editor.focus();
}

export function NetworkStatus({ services }: { services: NetworkServices }) {
  useCommands(() => [
    { title: "Go to Network", run: () => show(services) },
    { title: "Add a secret…", run: () => openDialog(<SecretDialog />) },
  ]);
  const waiting = services.approvals.list.value.length;
  return (
    <button
      type="button"
      class="row figure"
      aria-label={waiting ? `Network, ${waiting} waiting` : "Network"}
      onClick={() => show(services)}
    >
      <Globe />
      <span class="wide-only">Network</span>
      {waiting > 0 && <span class="badge">{waiting}</span>}
    </button>
  );
}

/**
 * Shows one pending approval at a time. It is hidden while the Network panel, which lists them all, is
 * visible.
 */
export function ApprovalPrompt({ services }: { services: NetworkServices }) {
  const [dismissed, setDismissed] = useState<readonly Approval[]>([]);
  const all = services.approvals.list.value;
  const [first, ...others] = all.filter(({ id }) => !dismissed.some((old) => old.id === id));
  if (!first || services.editor.visible.value?.key === "network") return null;
  return (
    <Banner
      icon={first.kind === AskDebug ? Bug : Globe}
      text={<ApprovalText approval={first} />}
      dismiss={() => setDismissed(all)}
    >
      <ApprovalButtons approval={first} />
      {others.length > 0 && (
        <button type="button" onClick={() => show(services)}>
          {others.length} more…
        </button>
      )}
    </Banner>
  );
}
