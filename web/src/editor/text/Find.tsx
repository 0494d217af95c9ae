import {
  closeSearchPanel,
  findNext,
  findPrevious,
  getSearchQuery,
  openSearchPanel,
  replaceAll,
  replaceNext,
  SearchQuery,
  search,
  searchKeymap,
  setSearchQuery,
} from "@codemirror/search";
import type { EditorState, Extension } from "@codemirror/state";
import { EditorView, keymap, type Panel, runScopeHandlers } from "@codemirror/view";
import { ArrowDown, ArrowUp, CaseSensitive, type LucideIcon, Regex, WholeWord, X } from "lucide-preact";
import { render } from "preact";
import { useMemo } from "preact/hooks";
import { IconButton } from "../../ui/IconButton";

/** Matches are counted on each key press, so both the count and the length of the text are limited. */
const MAX_COUNTED = 1000;
const MAX_COUNTED_TEXT = 1 << 19;

function matchOffsets(state: EditorState, query: SearchQuery): number[] | undefined {
  if (!query.valid || state.doc.length > MAX_COUNTED_TEXT) return undefined;
  const found: number[] = [];
  const cursor = query.getCursor(state);
  for (let next = cursor.next(); !next.done && found.length < MAX_COUNTED; next = cursor.next())
    found.push(next.value.from);
  return found;
}

function matchSummary(found: number[], at: number): string {
  if (found.length === 0) return "No matches";
  const count = found.length >= MAX_COUNTED ? `${MAX_COUNTED}+` : found.length;
  return found.includes(at) ? `${found.indexOf(at) + 1} of ${count}` : `${count} found`;
}

function Find({ view, state }: { view: EditorView; state: EditorState }) {
  const query = getSearchQuery(state);
  const found = useMemo(() => matchOffsets(state, query), [state.doc, query]);
  const invalid = query.search !== "" && !query.valid;

  function set(change: Partial<ConstructorParameters<typeof SearchQuery>[0]>) {
    const { search, replace, caseSensitive, regexp, wholeWord } = { ...query, ...change };
    const next = new SearchQuery({ search, replace, caseSensitive, regexp, wholeWord, literal: !regexp });
    view.dispatch({ effects: setSearchQuery.of(next) });
  }
  function onKeyDown(event: KeyboardEvent) {
    const field = event.target instanceof HTMLInputElement && event.target.name;
    if (event.isComposing) return;
    if (event.key !== "Enter" || !field) {
      if (runScopeHandlers(view, event, "search-panel")) event.preventDefault();
      return;
    }
    event.preventDefault();
    if (field === "replace") replaceNext(view);
    else if (event.shiftKey) findPrevious(view);
    else findNext(view);
  }
  const option = (name: "caseSensitive" | "wholeWord" | "regexp", icon: LucideIcon, label: string) => (
    <IconButton
      icon={icon}
      label={label}
      aria-pressed={query[name]}
      onClick={() => set({ [name]: !query[name] })}
    />
  );
  const field = (name: "search" | "replace", label: string) => (
    <input
      name={name}
      aria-label={label}
      aria-invalid={name === "search" && invalid}
      placeholder={label}
      autocomplete="off"
      autocapitalize="off"
      spellcheck={false}
      value={query[name]}
      onInput={(event) => set({ [name]: event.currentTarget.value })}
      // CodeMirror copies the selection into the field that has this attribute.
      {...(name === "search" && { "main-field": "true" })}
    />
  );
  return (
    <search class="code-find" aria-label="In this file" onKeyDown={onKeyDown}>
      {field("search", "Find")}
      <div>
        {option("caseSensitive", CaseSensitive, "Match case")}
        {option("wholeWord", WholeWord, "Whole word")}
        {option("regexp", Regex, "Regular expression")}
        <IconButton
          icon={ArrowUp}
          label="Previous match"
          keys="Shift+Enter"
          onClick={() => findPrevious(view)}
        />
        <IconButton icon={ArrowDown} label="Next match" keys="Enter" onClick={() => findNext(view)} />
        <IconButton icon={X} label="Close find" keys="Esc" onClick={() => closeSearchPanel(view)} />
      </div>
      {state.readOnly ? <span /> : field("replace", "Replace with")}
      <div>
        {!state.readOnly && (
          <>
            <button type="button" onClick={() => replaceNext(view)}>
              Replace
            </button>
            <button type="button" aria-label="Replace all" onClick={() => replaceAll(view)}>
              All
            </button>
          </>
        )}
        <output class={invalid ? "problem" : "muted"}>
          {invalid ? "Bad pattern" : found && matchSummary(found, state.selection.main.from)}
        </output>
      </div>
    </search>
  );
}

function createPanel(view: EditorView): Panel {
  const dom = document.createElement("div");
  const draw = () => render(<Find view={view} state={view.state} />, dom);
  draw();
  return { dom, top: true, update: draw, destroy: () => render(null, dom) };
}

export function openFind(view: EditorView, field: "find" | "replace"): true {
  openSearchPanel(view);
  const input = view.dom.querySelector<HTMLInputElement>(
    field === "find" ? "[name=search]" : "[name=replace]",
  );
  input?.focus();
  input?.select();
  return true;
}

export const findExtension: Extension = [
  search({
    createPanel,
    literal: true,
    scrollToMatch: (range) => EditorView.scrollIntoView(range, { yMargin: 60 }),
  }),
  keymap.of([
    { key: "Mod-f", run: (view) => openFind(view, "find"), scope: "editor search-panel" },
    {
      key: "Ctrl-h",
      mac: "Mod-Alt-f",
      run: (view) => openFind(view, "replace"),
      scope: "editor search-panel",
    },
    ...searchKeymap.filter(({ key }) => key !== "Mod-Alt-g"),
  ]),
];
