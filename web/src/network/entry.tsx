// The ways into the Network panel: the status bar, the palette, and the prompt.

import "./network.css";
import { Bug, Globe } from "lucide-preact";
import { useState } from "preact/hooks";
import { useCommands } from "../commands/commands";
import { type Approval, AskDebug } from "../protocol.gen";
import { Banner } from "../session/Notices";
import type { Bench } from "../shell/bench";
import { openDialog } from "../ui/Dialog";
import { NetworkPanel } from "./NetworkPanel";
import { Answers, Wish } from "./Question";
import { SecretDialog } from "./Secrets";

function show(bench: Bench): void {
  bench.editor.show({
    key: "network",
    title: "Network",
    icon: Globe,
    content: <NetworkPanel bench={bench} />,
  });
  bench.editor.focus();
}

export function NetworkStatus({ bench }: { bench: Bench }) {
  useCommands(() => [
    { title: "Go to Network", run: () => show(bench) },
    { title: "Add a secret…", run: () => openDialog(<SecretDialog />) },
  ]);
  const waiting = bench.approvals.list.value.length;
  return (
    <button
      type="button"
      class="row figure"
      aria-label={waiting ? `Network, ${waiting} waiting` : "Network"}
      onClick={() => show(bench)}
    >
      <Globe />
      <span class="wide-only">Network</span>
      {waiting > 0 && <span class="badge">{waiting}</span>}
    </button>
  );
}

/** Asks one question at a time, and none while the panel, which has them all, is in view. */
export function Prompt({ bench }: { bench: Bench }) {
  const [putOff, setPutOff] = useState<readonly Approval[]>([]);
  const all = bench.approvals.list.value;
  const [first, ...others] = all.filter(({ id }) => !putOff.some((old) => old.id === id));
  if (!first || bench.editor.visible.value?.key === "network") return null;
  return (
    <Banner
      icon={first.kind === AskDebug ? Bug : Globe}
      text={<Wish approval={first} />}
      dismiss={() => setPutOff(all)}
    >
      <Answers approval={first} />
      {others.length > 0 && (
        <button type="button" onClick={() => show(bench)}>
          {others.length} more…
        </button>
      )}
    </Banner>
  );
}
