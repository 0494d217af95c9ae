import "./activity.css";
import { ArrowLeft, RotateCw, ShieldAlert } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { useLoad } from "../api/hooks";
import { api } from "../api/http";
import { leaveActivity } from "../page/route";
import type { Me } from "../protocol.gen";
import { IconButton } from "../ui/IconButton";
import { Timestamp } from "../ui/Timestamp";
import { alerts, markSeen } from "./alerts";
import type { Filter } from "./api";
import { Filters, NO_FILTER } from "./Filters";
import { Receipts } from "./Receipts";

/** Older alerts can be found in the receipts. */
const ALERTS_SHOWN = 5;

function Alerts({ user }: { user: string }) {
  const latest = alerts.value;
  useEffect(() => markSeen(user), [latest]);
  if (latest.length === 0) return null;
  return (
    <ul class="alerts" aria-label="Alerts">
      {latest.slice(0, ALERTS_SHOWN).map(({ kind, at, message, last }) => (
        <li key={`${kind} ${at}`} class="row">
          <ShieldAlert />
          <p class="grow">
            {message}{" "}
            {last && (
              <span class="muted">
                The last: <code>{last}</code>
              </span>
            )}
          </p>
          <Timestamp at={at} />
        </li>
      ))}
    </ul>
  );
}

/** The user's alerts and receipts. */
export function ActivityPage({ me }: { me: Me }) {
  const [filter, setFilter] = useState<Filter>(NO_FILTER);
  const [reloads, setReloads] = useState(0);
  const sessions = useLoad(api.sessions).value ?? [];
  const projects = useLoad(api.projects).value ?? [];
  const names = new Map([...sessions, ...projects].map(({ id, name }) => [id, name]));
  const reload = () => setReloads((n) => n + 1);
  return (
    <section class="activity" aria-label="Activity">
      <header class="row">
        <IconButton icon={ArrowLeft} label="Back to the session" onClick={leaveActivity} />
        <h2 class="grow">Activity</h2>
        <IconButton icon={RotateCw} label="Refresh" onClick={reload} />
      </header>
      <Alerts user={me.user} />
      <Filters filter={filter} set={setFilter} sessions={sessions} />
      <Receipts key={JSON.stringify([filter, reloads])} filter={filter} names={names} retry={reload} />
    </section>
  );
}
