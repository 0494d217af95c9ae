import { useLatestRequest } from "../files/latest";
import { isShown } from "../page/layout";
import { InlineError } from "../ui/Message";
import { NO_WAIT } from "./api";
import type { Debugging, Focus } from "./debugging";
import { plainText } from "./labels";
import { Section } from "./Section";
import { Stack, Tasks } from "./Stack";
import { Variables } from "./Variables";

interface Props {
  debugging: Debugging;
  focus: Focus;
}

/** The exception, and the lines around the stop while the editor cannot show them. */
function Report({ debugging, focus: { id, key } }: Props) {
  const { value, error, busy } = useLatestRequest(key, 0, () =>
    debugging.api("debug_wait", { id, ...NO_WAIT }),
  );
  const { exception, source, program } = value ?? {};
  return (
    <div aria-busy={busy || !debugging.atStop.value}>
      <InlineError error={error} />
      {exception && (
        <Section title="Exception">
          <p class="debug-text problem">
            <strong>{plainText(exception.type)}</strong> {plainText(exception.message)}
          </p>
          {exception.trace && (
            <Section title="Trace" closed>
              <p class="debug-text muted">{plainText(exception.trace)}</p>
            </Section>
          )}
        </Section>
      )}
      {source && !isShown("editor") && (
        <Section title="Source">
          <ul class="debug-source">
            {source.map(({ line, text }) => (
              <li key={line} aria-current={line === program?.stop?.place.line}>
                <span class="muted">{line}</span>
                {plainText(text)}
              </li>
            ))}
          </ul>
        </Section>
      )}
    </div>
  );
}

/** The details of a stopped program: variables, call stack, threads and tasks. */
export function StopDetails(props: Props) {
  return (
    <>
      {(props.focus.stop.reason === "exception" || !isShown("editor")) && <Report {...props} />}
      <Section title="Variables">
        <Variables {...props} />
      </Section>
      <Section title="Call stack">
        <Stack {...props} />
      </Section>
      <Section title="Threads" closed>
        <Tasks {...props} tool="get_threads" />
      </Section>
      <Section title="Tasks" closed>
        <Tasks {...props} tool="list_tasks" />
      </Section>
    </>
  );
}
