import type { Connection } from "../connection/connection";
import "./console.css";
import { Ban, CloudOff, Copy, ListFilter, Logs, PowerOff } from "lucide-preact";
import { useMemo, useState } from "preact/hooks";
import { useCommands } from "../commands/commands";
import type { ConsoleLevel } from "../protocol.gen";
import { IconButton } from "../ui/IconButton";
import { Loading, Message } from "../ui/Message";
import { copyRows, EntryList } from "./EntryList";
import { LEVELS } from "./EntryRow";
import type { ConsoleLog } from "./log";
import { collapseRepeats, matching } from "./rows";

const ORDER = Object.keys(LEVELS) as ConsoleLevel[];
const compact = new Intl.NumberFormat("en", { notation: "compact" });

function Empty({ enabled, online }: { enabled?: boolean; online: boolean }) {
  if (enabled === false) {
    return (
      <Message icon={PowerOff} title="The console is switched off">
        <p>
          Previews are served with no added script. To capture what they log, set <code>preview.console</code>{" "}
          to <code>true</code> and restart Carrel.
        </p>
      </Message>
    );
  }
  if (enabled === undefined) return <Loading title="Loading the console…" />;
  if (!online) {
    return (
      <Message icon={CloudOff} title="Not connected">
        <p>Entries will show when the connection is back.</p>
      </Message>
    );
  }
  return (
    <Message icon={Logs} title="Nothing logged">
      <p>Messages, errors and failed requests from previewed pages show here.</p>
    </Message>
  );
}

function DroppedCounts({ log }: { log: ConsoleLog }) {
  const notes = [
    [log.dropped.value, "dropped (too many at once, or not delivered)"],
    [log.evicted.value, "older entries discarded"],
  ] as const;
  const text = notes.flatMap(([count, what]) => (count > 0 ? `${count.toLocaleString("en")} ${what}` : []));
  return text.length > 0 ? <p class="console-losses">{text.join(" · ")}</p> : null;
}

export function ConsolePanel({ log, connection }: { log: ConsoleLog; connection: Connection }) {
  const entries = log.entries.value;
  const [filter, setFilter] = useState("");
  /** The levels to show. If none is chosen, all levels are shown. */
  const [levels, setLevels] = useState<readonly ConsoleLevel[]>([]);
  const found = useMemo(() => matching(entries, filter), [entries, filter]);
  const rows = useMemo(
    () => collapseRepeats(found.filter(({ event }) => levels.length === 0 || levels.includes(event.level))),
    [found, levels],
  );
  const online = connection.status.value.kind === "online";
  const clearable = online && entries.length + log.dropped.value > 0;
  const showAll = () => {
    setFilter("");
    setLevels([]);
  };
  useCommands(() => [
    { title: "Clear the console", disabled: !clearable, run: () => log.clear() },
    { title: "Copy the console", disabled: rows.length === 0, run: () => copyRows(rows) },
  ]);

  return (
    <section class="panel console" aria-label="Console">
      <div class="bar">
        <h2>Console</h2>
        {log.enabled.value && (
          <>
            <input
              class="grow"
              type="search"
              placeholder="Filter"
              aria-label="Filter the console"
              spellcheck={false}
              value={filter}
              onInput={(event) => setFilter(event.currentTarget.value)}
            />
            {ORDER.map((level) => {
              const { plural, icon: Icon } = LEVELS[level];
              const count = found.filter(({ event }) => event.level === level).length;
              const chosen = levels.includes(level);
              return (
                <button
                  key={level}
                  type="button"
                  class={`console-level ${count > 0 ? level : ""}`}
                  title={`Show ${plural.toLowerCase()}`}
                  aria-label={`${plural}: ${count}`}
                  aria-pressed={chosen}
                  onClick={() =>
                    setLevels(chosen ? levels.filter((other) => other !== level) : [...levels, level])
                  }
                >
                  <Icon />
                  {count > 0 && compact.format(count)}
                </button>
              );
            })}
            <IconButton
              icon={Copy}
              label="Copy the console"
              disabled={rows.length === 0}
              onClick={() => copyRows(rows)}
            />
            <IconButton
              icon={Ban}
              label="Clear the console"
              disabled={!clearable}
              onClick={() => log.clear()}
            />
          </>
        )}
      </div>
      {rows.length > 0 && <EntryList key={`${levels} ${filter}`} rows={rows} />}
      {rows.length === 0 && entries.length > 0 && (
        <Message icon={ListFilter} title="No entry matches">
          <button type="button" class="plain" onClick={showAll}>
            Show all
          </button>
        </Message>
      )}
      {entries.length === 0 && <Empty enabled={log.enabled.value} online={online} />}
      <DroppedCounts log={log} />
    </section>
  );
}
