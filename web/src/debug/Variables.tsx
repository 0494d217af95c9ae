import { ChevronRight } from "lucide-preact";
import { printable } from "../files/paths";
import type { DebugVariable, DebugVariables } from "../protocol.gen";
import type { Debugging, Focus } from "./debugging";
import { plainText } from "./labels";
import { Paged } from "./Paged";

interface Branch {
  debugging: Debugging;
  /** The program's id. */
  id: number;
  /** The names of this node's ancestors, which identify it across steps. */
  treePath: string;
  /** Changes whenever the values may have changed. */
  listKey: string;
}

type Load = (offset: number) => Promise<DebugVariables>;

function VariableList({ load, nested, ...branch }: Branch & { load: Load; nested?: boolean }) {
  return (
    <Paged
      debugging={branch.debugging}
      listKey={branch.listKey}
      class={nested ? "parts" : undefined}
      load={load}
    >
      {(pages, listKey) => {
        const variables = pages.flatMap((page) => page.variables);
        const text = pages.map((page) => page.text ?? "").join("");
        if (text) return <li class="debug-text">{plainText(text)}</li>;
        if (variables.length === 0 && pages.length > 0) return <li class="debug-note">Nothing here.</li>;
        return variables.map((variable, i) => (
          <Variable key={`${i} ${variable.name}`} {...branch} listKey={listKey} variable={variable} />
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
    <span class="grow" title={type && printable(type)}>
      {name && <bdi class={value ? "name" : "muted"}>{printable(name)}</bdi>}
      {name && " "}
      <bdi>{plainText(value)}</bdi>
    </span>
  );
  if (!ref && !load) return <li class="variable leaf">{label}</li>;

  const treePath = `${branch.treePath}\n${name}`;
  const open = debugging.opened.value.has(treePath);
  function toggle() {
    const opened = new Set(debugging.opened.peek());
    if (!opened.delete(treePath)) opened.add(treePath);
    debugging.opened.value = opened;
  }
  return (
    <li>
      <button type="button" class="debug-row variable" aria-expanded={open} onClick={toggle}>
        <ChevronRight class="twisty" />
        {label}
      </button>
      {open && (
        <VariableList
          nested
          {...branch}
          treePath={treePath}
          listKey={`${branch.listKey} ${ref}`}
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
  const listKey = `${focus.key} ${frame.thread} ${frame.frame} ${debugging.evaluations.value}`;
  const branch = { debugging, id: focus.id, listKey };
  return (
    <>
      <VariableList
        {...branch}
        treePath="locals"
        load={(offset) => api("get_variables", { ...frame, offset })}
      />
      <ul>
        <Variable
          {...branch}
          treePath="scopes"
          variable={{ name: "All scopes" }}
          load={() => api("get_scopes", frame)}
        />
      </ul>
    </>
  );
}
