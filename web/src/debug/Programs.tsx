import {
  Bug,
  CircleCheck,
  CirclePause,
  CirclePlay,
  CircleX,
  LoaderCircle,
  type LucideIcon,
  Unplug,
} from "lucide-preact";
import { printable } from "../files/paths";
import type { DebugProgram, ProgramState } from "../protocol.gen";
import { asSentence, Message } from "../ui/Message";
import { askToAttach } from "./AttachPicker";
import type { Debugging } from "./debugging";
import { askToLaunch } from "./LaunchDialog";
import { ACTOR_NAMES, plainText, stateOf } from "./labels";
import { Section } from "./Section";

const ICONS: Record<ProgramState, LucideIcon> = {
  starting: LoaderCircle,
  running: CirclePlay,
  stopped: CirclePause,
  exited: CircleCheck,
  detached: Unplug,
  failed: CircleX,
};

function Program({ debugging, program }: { debugging: Debugging; program: DebugProgram }) {
  const { id, name, state, by, pid, attached, parent, problem, exit_code } = program;
  const current = id === debugging.program.value?.id;
  const Icon = ICONS[exit_code ? "failed" : state];
  const how = parent ? "a child process" : `${attached ? "attached" : "started"} by ${ACTOR_NAMES[by]}`;
  return (
    <li>
      <button
        type="button"
        class="debug-row program"
        data-state={state}
        aria-current={current}
        title={`${program.language}${pid ? `, process ${pid}` : ""}`}
        onClick={() => debugging.select(program)}
      >
        <Icon class={state === "starting" ? "spin" : undefined} />
        <span class="grow">
          <bdi class="clip">{printable(name)}</bdi>
          <span class="clip muted">
            {stateOf(program)} · {how}
          </span>
        </span>
      </button>
      {current && problem && <p class="debug-text problem">{asSentence(plainText(problem).trim())}</p>}
    </li>
  );
}

export function Programs({ debugging }: { debugging: Debugging }) {
  const programs = debugging.programs.value;
  const disabled = !debugging.services.connection.ready.value;
  if (programs.length === 0)
    return (
      <Message icon={Bug} title="Nothing is being debugged">
        <p>Click left of a line's number to set a breakpoint. What the agent debugs shows here too.</p>
        <div class="row">
          <button type="button" class="primary" disabled={disabled} onClick={() => askToLaunch(debugging)}>
            Start…
          </button>
          <button type="button" class="plain" disabled={disabled} onClick={() => askToAttach(debugging)}>
            Attach…
          </button>
        </div>
      </Message>
    );
  return (
    <Section title="Programs">
      <ul class="programs">
        {programs.toReversed().map((program) => (
          <Program key={program.id} debugging={debugging} program={program} />
        ))}
      </ul>
    </Section>
  );
}
