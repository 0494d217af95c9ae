import { SearchX } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { useAction } from "../api/hooks";
import type { Receipt } from "../protocol.gen";
import { asSentence, Failure, InlineError, Loading, Message } from "../ui/Message";
import { Timestamp } from "../ui/Timestamp";
import { activityApi, type Filter, PAGE } from "./api";
import { VERDICTS } from "./Filters";

/** The debounce delay of the search field. */
const TYPING_MS = 200;

/** The names of sessions and projects, by id. */
type Names = ReadonlyMap<string, string>;

function shownAs(key: string, value: string, names: Names): string {
  if (key === "session" || key === "project") return names.get(value) ?? value;
  return key === "container" ? value.slice(0, 12) : value;
}

/** The server searches the same words that this row shows: see searchText in the Go package audit. */
function Row({ receipt, names }: { receipt: Receipt; names: Names }) {
  const { time, action, verdict, reason, count, session, detail } = receipt;
  // Show the tool's name first, because the reason alone does not distinguish calls.
  const { tool, ...rest } = detail ?? {};
  const facts = Object.entries(rest);
  if (session) facts.unshift(["session", session]);
  return (
    <li>
      <Timestamp at={time} />
      <code>{action}</code>
      <span class={`verdict ${verdict}`}>
        {VERDICTS.find(([value]) => value === verdict)?.[1] ?? verdict}
      </span>
      <div>
        <p>
          {tool && <code>{tool}: </code>}
          {asSentence(reason)} {count > 1 && <strong>×{count}</strong>}
        </p>
        <p class="facts muted">
          {facts.map(([key, value]) => (
            <span key={key}>
              {key} <code title={value}>{shownAs(key, value, names)}</code>
            </span>
          ))}
        </p>
      </div>
    </li>
  );
}

/** The receipts that match one filter, a page at a time. */
export function Receipts({ filter, names, retry }: { filter: Filter; names: Names; retry(): void }) {
  const [pages, setPages] = useState<Receipt[][]>([]);
  const { busy, error, run } = useAction();
  const receipts = pages.flat();
  const older = () =>
    run(async () => setPages([...pages, await activityApi.receipts(filter, receipts.at(-1)?.seq)]));
  useEffect(() => {
    const timer = setTimeout(older, filter.text ? TYPING_MS : 0);
    return () => clearTimeout(timer);
  }, []);

  if (pages.length === 0 && error)
    return <Failure title="Cannot list the receipts" error={error} retry={retry} />;
  if (pages.length === 0) return <Loading title="Loading…" />;
  if (receipts.length === 0) {
    return (
      <Message icon={SearchX} title="No receipt matches">
        <p>Try a longer time, or fewer filters.</p>
      </Message>
    );
  }
  return (
    <>
      <ul class="receipts" aria-label="Receipts">
        {receipts.map((receipt) => (
          <Row key={receipt.seq} receipt={receipt} names={names} />
        ))}
      </ul>
      <InlineError error={error} />
      {pages.at(-1)?.length === PAGE && (
        <button type="button" class="plain" disabled={busy} onClick={older}>
          Show older
        </button>
      )}
    </>
  );
}
