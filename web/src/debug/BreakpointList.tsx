import "./marks.css";
import { ListX, Pencil, SquareFunction, X } from "lucide-preact";
import { printable } from "../files/paths";
import type { Breakpoint } from "../protocol.gen";
import { IconButton } from "../ui/IconButton";
import { asSentence } from "../ui/Message";
import { askForBreakpoint } from "./BreakpointDialog";
import { type Debugging, inProject } from "./debugging";
import { ACTOR_NAMES, breakpointClasses, describe, locationLabel, plainText } from "./labels";
import { Section } from "./Section";

function Row({ debugging, breakpoint }: { debugging: Debugging; breakpoint: Breakpoint }) {
  const { path, line = 1, condition, log, problem, by } = breakpoint;
  const name = breakpoint.function ? printable(breakpoint.function) : locationLabel(breakpoint);
  const notes = [
    condition && `if ${condition}`,
    log && `log ${log}`,
    by !== "user" && `by ${ACTOR_NAMES[by]}`,
  ];
  const edit = () => askForBreakpoint(debugging, breakpoint);
  return (
    <li>
      <div class="breakpoint-row">
        <button
          type="button"
          class="debug-row grow"
          title={describe(breakpoint)}
          onClick={() => (inProject(path) ? debugging.services.editor.open(path, { at: { line } }) : edit())}
        >
          <span class={breakpointClasses(breakpoint)} />
          <bdi class="clip">{name}</bdi>
          <bdi class="grow clip muted">{printable(notes.filter(Boolean).join(" · "))}</bdi>
        </button>
        <IconButton icon={Pencil} label={`Edit ${name}`} onClick={edit} />
        <IconButton
          icon={X}
          label={`Remove ${name}`}
          onClick={() => debugging.breakpoints.remove(breakpoint)}
        />
      </div>
      {problem && <p class="debug-note problem">{asSentence(plainText(problem))}</p>}
    </li>
  );
}

const byPlace = (a: Breakpoint, b: Breakpoint) =>
  (a.path ?? "").localeCompare(b.path ?? "") || (a.line ?? 0) - (b.line ?? 0);

export function BreakpointList({ debugging }: { debugging: Debugging }) {
  const list = debugging.breakpoints.list.value;
  const tools = (
    <>
      <IconButton
        icon={SquareFunction}
        label="Break at a function…"
        onClick={() => askForBreakpoint(debugging, {})}
      />
      <IconButton
        icon={ListX}
        label="Remove all breakpoints"
        disabled={list.length === 0}
        onClick={() => debugging.breakpoints.removeAll()}
      />
    </>
  );
  return (
    <Section title="Breakpoints" tools={tools}>
      <ul>
        {list.length === 0 && <li class="debug-note">None. F9 sets one at the cursor.</li>}
        {list.toSorted(byPlace).map((breakpoint) => (
          <Row key={breakpoint.id} debugging={debugging} breakpoint={breakpoint} />
        ))}
      </ul>
    </Section>
  );
}
