import { useState } from "preact/hooks";
import { useAction } from "../api/hooks";
import { closeDialog, Dialog, openDialog } from "../ui/Dialog";
import { InlineError } from "../ui/Message";
import type { DebugServices } from "./services";

const SPANS = { "10 minutes": 600, "30 minutes": 1800, "2 hours": 7200, "8 hours": 28_800 };

function GrantDialog({ services }: { services: DebugServices }) {
  const [seconds, setSeconds] = useState(SPANS["30 minutes"]);
  const { busy, error, run } = useAction();
  const grant = () => run(() => services.debug.grant(seconds).then(closeDialog));
  return (
    <Dialog title="Let outside agents debug?" action={{ label: "Grant", disabled: busy, run: grant }}>
      <p>
        Whoever has an MCP token for this session can then read its programs' memory, and with the full tier
        run code in them. A grant also lets the sidecar run, if the operator has enabled it.
      </p>
      <label class="field">
        For
        <select value={seconds} onChange={(event) => setSeconds(Number(event.currentTarget.value))}>
          {Object.entries(SPANS).map(([label, span]) => (
            <option key={span} value={span}>
              {label}
            </option>
          ))}
        </select>
      </label>
      <InlineError error={error} />
    </Dialog>
  );
}

export function askToGrant(services: DebugServices): void {
  openDialog(<GrantDialog services={services} />);
}
