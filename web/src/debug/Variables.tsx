import { ChevronRight } from "lucide-preact";
import { shown } from "../files/paths";
import type { DebugVariable, DebugVariables } from "../protocol.gen";
import type { Debugging, Focus } from "./debugging";
import { Paged } from "./Paged";
import { plain } from "./words";

interface Branch {
  debugging: Debugging;
  /** The program's id. */
  id: number;
  /** The names of this node's ancestors, which identify it across steps. */
  trail: string;
  /** Changes whenever the values may have changed. */
  of: string;
}

type Load = (offset: number) => Promise<DebugVariables>;

function Parts({ load, nested, ...branch }: Branch & { load: Load; nested?: boolean }) {
  return (
    <Paged debugging={branch.debugging} of={branch.of} class={nested ? "parts" : undefined} load={load}>
      {(pages, of) => {
        const variables = pages.flatMap((page) => page.variables);
        const text = pages.map((page) => page.text ?? "").join("");
        if (text) return <li class="debug-text">{plain(text)}</li>;
        if (variables.length === 0 && pages.length > 0) return <li class="debug-note">Nothing here.</li>;
        return variables.map((variable, i) => (
          <Variable key={`${i} ${variable.name}`} {...branch} of={of} variable={variable} />
        ));
      }}
    </Paged>
  );
}

/** One variable. It can be expanded if it has a ref or its own `load`. */
export function Variable({ variable, load, ...branch }: Branch & { variable: DebugVariable; load?: Load }) {
  const { debugging, id } = branch;
  const { name, value = "", type, ref } = variable;
  const label = (
    <span class="grow" title={type && shown(type)}>
      {name && <bdi class={value ? "name" : "muted"}>{shown(name)}</bdi>}
      {name && " "}
      <bdi>{plain(value)}</bdi>
    </span>
  );
  if (!ref && !load) return <li class="variable leaf">{label}</li>;

  const trail = `${branch.trail}\n${name}`;
  const open = debugging.opened.value.has(trail);
  function toggle() {
    const opened = new Set(debugging.opened.peek());
    if (!opened.delete(trail)) opened.add(trail);
    debugging.opened.value = opened;
  }
  return (
    <li>
      <button type="button" class="debug-row variable" aria-expanded={open} onClick={toggle}>
        <ChevronRight class="twisty" />
        {label}
      </button>
      {open && (
        <Parts
          nested
          {...branch}
          trail={trail}
          of={`${branch.of} ${ref}`}
          load={load ?? ((offset) => debugging.api("get_variables", { id, ref, offset }))}
        />
      )}
    </li>
  );
}

/** The locals of the selected frame, and an expandable row for its other scopes. */
export function Variables({ debugging, focus }: { debugging: Debugging; focus: Focus }) {
  const { api } = debugging;
  const frame = { id: focus.id, thread: focus.thread, frame: focus.place.frame };
  const of = `${focus.key} ${frame.thread} ${frame.frame} ${debugging.evaluations.value}`;
  const branch = { debugging, id: focus.id, of };
  return (
    <>
      <Parts {...branch} trail="locals" load={(offset) => api("get_variables", { ...frame, offset })} />
      <ul>
        {" "}
        <Variable
          {...branch}
          trail="scopes"
          variable={{ name: "All scopes" }}
          load={() => api("get_scopes", frame)}
        />
      </ul>
    </>
  );
}
