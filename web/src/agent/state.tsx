import type { Connection } from "../connection/connection";
import type { Approvals } from "../network/approvals";
import "./agent.css";
import { CircleCheck, Hand, LoaderCircle } from "lucide-preact";
import { focusPane } from "../page/layout";
import type { Agent, AgentState } from "../protocol.gen";
import { offerNotifications } from "./notify";

const AGENT_NAMES: Record<AgentState, string> = {
  working: "Working",
  waiting: "Waiting for you",
  done: "Done",
};

const ICONS = { working: LoaderCircle, waiting: Hand, done: CircleCheck };

export function AgentBadge({ agent: { state } }: { agent: Agent }) {
  const Icon = ICONS[state];
  return (
    <span class="agent row" data-state={state}>
      <Icon />
      {AGENT_NAMES[state]}
    </span>
  );
}

/** Returns the prefix of the browser tab's title, which shows the agent's state. */
export function titlePrefix(connection: Connection, approvals: Approvals): string {
  const state = approvals.list.value.length > 0 ? "waiting" : connection.session.value?.agent?.state;
  return state ? `${{ working: "⋯ Working", waiting: "● Waiting", done: "✓ Done" }[state]} · ` : "";
}

export function AgentStatus({ connection }: { connection: Connection }) {
  const agent = connection.session.value?.agent;
  if (!agent) return null;
  const offer = offerNotifications();
  return (
    <>
      <button
        type="button"
        class="figure"
        aria-label={`Agent: ${AGENT_NAMES[agent.state]}`}
        title={agent.message}
        onClick={() => focusPane("terminal")}
      >
        <AgentBadge agent={agent} />
      </button>
      {offer && (
        <button type="button" class="figure wide-only" onClick={offer}>
          Notify me
        </button>
      )}
    </>
  );
}
