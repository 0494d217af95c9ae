import { printable } from "../files/paths";
import type { DebugFrame, DebugTask } from "../protocol.gen";
import { type Debugging, type Focus, inProject } from "./debugging";
import { locationLabel } from "./labels";
import { Paged } from "./Paged";

interface Props {
  debugging: Debugging;
  focus: Focus;
}

function Frame({ frame, current, choose }: { frame: DebugFrame; current?: boolean; choose(): void }) {
  return (
    <li>
      <button
        type="button"
        class={inProject(frame.path) ? "debug-row frame" : "debug-row frame muted"}
        aria-current={current}
        title={frame.path && printable(frame.path)}
        onClick={choose}
      >
        <bdi class="grow clip">{printable(frame.function) || "(anonymous)"}</bdi>
        <bdi class="clip muted">{locationLabel(frame)}</bdi>
      </button>
    </li>
  );
}

export function Stack({ debugging, focus: { id, key, thread, place } }: Props) {
  return (
    <Paged
      debugging={debugging}
      listKey={`${key} ${thread}`}
      load={(offset) => debugging.api("get_call_stack", { id, thread, offset })}
    >
      {(pages) =>
        pages
          .flatMap((page) => page.frames)
          .map((frame) => (
            <Frame
              key={frame.frame}
              frame={frame}
              current={frame.frame === place.frame}
              choose={() => debugging.selectFrame(thread, frame)}
            />
          ))
      }
    </Paged>
  );
}

/**
 * A thread or a task, with its frames. A task that is not a thread has no variables, so its frames only open
 * their files.
 */
function Task({ debugging, focus, task: { name, thread, stack = [] } }: Props & { task: DebugTask }) {
  const own = stack.filter((frame) => inProject(frame.path));
  const choose = (frame: DebugFrame) =>
    thread ? debugging.selectFrame(thread, frame) : debugging.open(frame);
  return (
    <li>
      <button
        type="button"
        class="debug-row frame"
        aria-current={thread === focus.thread}
        onClick={() => choose(own[0] ?? stack[0] ?? { frame: 0, function: "" })}
      >
        <bdi class="grow clip">{printable(name)}</bdi>
      </button>
      <ul class="parts">
        {(own.length > 0 ? own : stack.slice(0, 1)).map((frame, i) => (
          <Frame key={i} frame={frame} choose={() => choose(frame)} />
        ))}
      </ul>
    </li>
  );
}

/** Threads, or with list_tasks, goroutines and asyncio tasks. */
export function Tasks({ tool, ...props }: Props & { tool: "get_threads" | "list_tasks" }) {
  const { debugging, focus } = props;
  return (
    <Paged
      debugging={debugging}
      listKey={focus.key}
      load={(offset) => debugging.api(tool, { id: focus.id, offset })}
    >
      {(pages) =>
        pages[0]?.total === 0 ? (
          <li class="debug-note">None.</li>
        ) : (
          pages.flatMap((page) => page.tasks).map((task, i) => <Task key={i} {...props} task={task} />)
        )
      }
    </Paged>
  );
}
