import { useAction } from "../api/hooks";
import type { DebugState, ExceptionMode } from "../protocol.gen";
import { InlineError } from "../ui/Message";
import type { Debugging } from "./debugging";
import { askToGrant } from "./GrantDialog";
import { Section } from "./Section";

const MODES: Record<ExceptionMode, string> = { none: "None", uncaught: "Uncaught", all: "All" };

/** The session's settings, which the agent can change too. */
export function Options({ debugging, state }: { debugging: Debugging; state: DebugState }) {
  const { api, services } = debugging;
  const { error, run } = useAction();
  // The response holds the new state, and may arrive before the socket's update.
  const change = (ask: () => Promise<DebugState>) =>
    run(async () => {
      const { exceptions, auto_attach } = await ask();
      services.debug.state.value = { ...(services.debug.state.peek() ?? state), exceptions, auto_attach };
    });
  return (
    <Section title="Options">
      <div class="debug-options">
        <label class="row">
          <span class="grow">Stop at exceptions</span>
          <select
            value={state.exceptions}
            onChange={({ currentTarget }) =>
              change(() => api("set_exception_breakpoints", { mode: currentTarget.value as ExceptionMode }))
            }
          >
            {Object.entries(MODES).map(([mode, label]) => (
              <option key={mode} value={mode}>
                {label}
              </option>
            ))}
          </select>
        </label>
        <label class="row">
          <span class="grow">Attach to child processes</span>
          <input
            type="checkbox"
            checked={state.auto_attach}
            onChange={() => change(() => api("set_auto_attach", { enabled: !state.auto_attach }))}
          />
        </label>
        <div class="row">
          <span class="grow">Outside agents {state.grant_ends ? "may" : "may not"} debug</span>
          <button type="button" class="plain" onClick={() => askToGrant(services)}>
            {state.grant_ends ? "Renew…" : "Grant…"}
          </button>
        </div>
        <InlineError error={error} />
      </div>
    </Section>
  );
}
