import type { EditorServices } from "../editor/services";
import "./files.css";
import { CaseSensitive, LoaderCircle, Regex, Search as SearchIcon, SearchX, WholeWord } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { MaxMatches, type Search } from "../protocol.gen";
import { IconButton } from "../ui/IconButton";
import { InlineError, Loading, Message } from "../ui/Message";
import { count } from "./count";
import { useLatestRequest } from "./latest";
import { OfflineNote, PanelError } from "./PanelError";
import { byFile, Results } from "./Results";

const DEBOUNCE_MS = 200;
const FIELD = { autocomplete: "off", autocapitalize: "off", spellcheck: false, maxLength: 1024 } as const;
const OPTIONS = [
  { name: "caseSensitive", label: "Match case", icon: CaseSensitive },
  { name: "wholeWord", label: "Whole word", icon: WholeWord },
  { name: "regexp", label: "Use a regular expression", icon: Regex },
] as const;

function truncationNote(matches: number): string {
  return matches >= MaxMatches
    ? "Only the first matches are shown. Narrow the search to see the rest."
    : "The search stopped before it had read everything. Name the files to include.";
}

export function SearchPanel({ services }: { services: EditorServices }) {
  const [search, setSearch] = useState<Search>({ query: "", include: "" });
  const [reloads, setReloads] = useState(0);
  const panel = useRef<HTMLElement>(null);
  const ready = services.connection.ready.value;
  const change = (some: Partial<Search>) => setSearch((old) => ({ ...old, ...some }));
  const reload = () => setReloads(reloads + 1);
  const focus = (selector: string) => panel.current?.querySelector<HTMLElement>(selector)?.focus();

  const key = JSON.stringify([search, reloads]);
  const { value, error, busy } = useLatestRequest(key, search.query ? DEBOUNCE_MS : 0, async (abortOn) => {
    if (!search.query) return undefined;
    const { matches, truncated } = await services.files.search(search, abortOn);
    return { key, files: byFile(matches), total: matches.length, truncated };
  });
  const invalid = error?.code === "invalid" ? error : undefined;

  function onKeyDown(event: KeyboardEvent) {
    if (event.isComposing) return;
    if (event.key === "Enter") reload();
    else if (event.key === "ArrowDown") focus("[role=tree]");
    else return;
    event.preventDefault();
  }
  function body() {
    if (!search.query) {
      return (
        <Message icon={SearchIcon} title="Search the project">
          <p>Ignored and binary files are left out.</p>
        </Message>
      );
    }
    if (value?.total)
      return (
        <Results key={value.key} files={value.files} editor={services.editor} leave={() => focus("input")} />
      );
    if (busy) return <Loading title="Searching…" />;
    if (invalid) return undefined;
    if (error)
      return (
        <PanelError connection={services.connection} title="Cannot search" error={error} retry={reload} />
      );
    return (
      <Message icon={SearchX} title="No matches">
        <p>{value?.truncated ? truncationNote(0) : "Ignored and binary files are left out."}</p>
      </Message>
    );
  }

  return (
    <section ref={panel} class="panel search" aria-label="Search">
      <div class="search-form">
        <input
          {...FIELD}
          data-autofocus
          aria-label="Search the project"
          aria-invalid={invalid !== undefined}
          placeholder="Search"
          value={search.query}
          onInput={(event) => change({ query: event.currentTarget.value })}
          onKeyDown={onKeyDown}
        />
        <div class="search-options">
          <input
            {...FIELD}
            class="grow"
            aria-label="Files to include"
            title="Files to include, such as *.ts, src/"
            placeholder="In: *.ts, src/"
            value={search.include}
            onInput={(event) => change({ include: event.currentTarget.value })}
            onKeyDown={onKeyDown}
          />
          {OPTIONS.map(({ name, label, icon }) => (
            <IconButton
              key={name}
              icon={icon}
              label={label}
              aria-pressed={search[name] ?? false}
              onClick={() => change({ [name]: !search[name] })}
            />
          ))}
        </div>
        <InlineError error={invalid} />
      </div>
      {!ready && <OfflineNote>Search needs the sandbox.</OfflineNote>}
      {search.query && value && value.total > 0 && (
        <p class="panel-note row muted" role="status">
          <span class="grow">
            {count(value.total, "match", "matches")} in {count(value.files.size, "file")}.{" "}
            {value.truncated && truncationNote(value.total)}
          </span>
          {busy && <LoaderCircle class="spin" aria-label="Searching" />}
        </p>
      )}
      {body()}
    </section>
  );
}
