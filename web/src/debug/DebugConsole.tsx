import { Ban, ChevronRight } from "lucide-preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { DebugProgram } from "../protocol.gen";
import { IconButton } from "../ui/IconButton";
import { asSentence } from "../ui/Message";
import type { Debugging } from "./debugging";
import { plainText } from "./labels";
import type { Entry } from "./transcript";
import { Variable } from "./Variables";

/** A scroll position within this many pixels of the bottom counts as the bottom. */
const NEAR = 8;

interface Props {
  debugging: Debugging;
  program: DebugProgram;
}

function Line({ debugging, program: { id }, entry }: Props & { entry: Entry }) {
  if (entry.kind !== "result") return <li class={`debug-text ${entry.kind}`}>{plainText(entry.text)}</li>;
  const { result, stop, key } = entry;
  const ref = stop === debugging.focus.value?.key ? result.ref : undefined;
  const variable = { ...result, name: "", value: result.value || "(no value)", ref };
  return (
    <Variable
      debugging={debugging}
      id={id}
      treePath={`result ${id} ${key}`}
      listKey={stop}
      variable={variable}
    />
  );
}

function Prompt({ debugging, sent }: { debugging: Debugging; sent(): void }) {
  const [text, setText] = useState("");
  /** How far back in the history the text is from, and what had been typed before that. */
  const recalled = useRef({ back: 0, typed: "" });
  const held = debugging.atStop.value;

  function submit(event: Event) {
    event.preventDefault();
    const [focus, expression] = [debugging.focus.peek(), text.trim()];
    if (!held || !focus || !expression) return;
    recalled.current.back = 0;
    setText("");
    sent();
    debugging.evaluate(focus, expression);
  }
  function recall(event: KeyboardEvent) {
    const by = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (!by || event.isComposing) return;
    event.preventDefault();
    const typed = recalled.current.back === 0 ? text : recalled.current.typed;
    const back = Math.max(0, Math.min(recalled.current.back + by, debugging.history.length));
    recalled.current = { back, typed };
    setText(back === 0 ? typed : (debugging.history.at(-back) ?? ""));
  }
  return (
    <form class="debug-prompt" onSubmit={submit}>
      <ChevronRight />
      <input
        class="grow"
        aria-label="Evaluate"
        placeholder={debugging.focus.value ? "Evaluate in the chosen frame" : "Pause the program to evaluate"}
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
        maxLength={16384}
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
        onKeyDown={recall}
      />
    </form>
  );
}

/**
 * A program's output and the user's evaluations. It scrolls to new entries unless the user has scrolled up.
 */
export function DebugConsole({ debugging, program }: Props) {
  const transcript = debugging.transcript(program.id);
  const [entries, error] = [transcript.entries.value, transcript.error.value];
  const online = debugging.services.connection.status.value.kind === "online";
  useEffect(() => {
    if (online) void transcript.read(program.output_end);
  }, [transcript, program.output_end, online]);

  const box = useRef<HTMLDivElement>(null);
  const following = useRef(true);
  const follow = () => {
    following.current = true;
    box.current?.scrollTo(0, box.current.scrollHeight);
  };
  useLayoutEffect(follow, [transcript]);
  useLayoutEffect(() => void (following.current && follow()), [entries]);
  return (
    <section class="panel debug-console" aria-label="Debug console">
      <div class="bar">
        <h3 class="grow">Debug console</h3>
        <IconButton
          icon={Ban}
          label="Clear the debug console"
          disabled={entries.length === 0}
          onClick={() => transcript.clear()}
        />
      </div>
      <div
        ref={box}
        class="debug-scroll"
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, and must do so by keyboard.
        tabIndex={0}
        role="log"
        aria-label="Output and results"
        onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
          following.current = scrollHeight - scrollTop - clientHeight < NEAR;
        }}
      >
        <ul>
          {entries.length === 0 && !error && (
            <li class="debug-note">
              {program.parent
                ? "What a child prints is with its parent's output."
                : "What the program prints shows here."}
            </li>
          )}
          {entries.map((entry) => (
            <Line key={entry.key} debugging={debugging} program={program} entry={entry} />
          ))}
          {error && <li class="debug-note problem">Some output is missing. {asSentence(error.message)}</li>}
        </ul>
      </div>
      <Prompt debugging={debugging} sent={follow} />
    </section>
  );
}
