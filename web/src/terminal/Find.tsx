import { ArrowDown, ArrowUp, CaseSensitive, Regex, X } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { IconButton } from "../ui/IconButton";
import { color } from "../ui/theme";
import { MAX_MATCHES, type View } from "./view";

const MAX_QUERY = 256;

function compiles(pattern: string): boolean {
  try {
    new RegExp(pattern);
    return true;
  } catch {
    return false;
  }
}

function matchSummary({ resultIndex, resultCount }: { resultIndex: number; resultCount: number }): string {
  if (resultCount === 0) return "No matches";
  const count = resultCount >= MAX_MATCHES ? `${MAX_MATCHES}+` : resultCount;
  return resultIndex < 0 ? `${count} found` : `${resultIndex + 1} of ${count}`;
}

export function Find({ view, close }: { view: View; close(): void }) {
  const [query, setQuery] = useState(
    () => view.xterm.getSelection().split("\n")[0]?.slice(0, MAX_QUERY) ?? "",
  );
  const [caseSensitive, setCaseSensitive] = useState(false);
  const [regex, setRegex] = useState(false);
  const [found, setFound] = useState("");
  const input = useRef<HTMLInputElement>(null);
  const valid = !regex || compiles(query);

  function find(direction: "findNext" | "findPrevious") {
    if (!query || !valid) return;
    const [match, active] = [color("match"), color("match-active")];
    const decorations = {
      matchBackground: match,
      matchOverviewRuler: match,
      activeMatchBackground: active,
      activeMatchBorder: color("warning"),
      activeMatchColorOverviewRuler: active,
    };
    view.search[direction](query, { caseSensitive, regex, decorations });
  }

  useLayoutEffect(() => {
    input.current?.focus();
    input.current?.select();
    const results = view.search.onDidChangeResults((event) => setFound(matchSummary(event)));
    return () => {
      results.dispose();
      view.search.clearDecorations();
    };
  }, [view]);
  useLayoutEffect(() => {
    view.search.clearDecorations();
    view.xterm.clearSelection();
    // Search from the bottom up, because the wanted text is usually recent.
    find("findPrevious");
  }, [query, caseSensitive, regex]);

  function onKeyDown(event: KeyboardEvent) {
    if (event.key === "Escape") close();
    else if (event.key === "Enter" && event.target === input.current)
      find(event.shiftKey ? "findNext" : "findPrevious");
    else return;
    event.preventDefault();
  }

  return (
    <search class="find floating" onKeyDown={onKeyDown}>
      <input
        ref={input}
        aria-label="Find in terminal"
        aria-invalid={!valid}
        placeholder="Find"
        maxLength={MAX_QUERY}
        autocapitalize="off"
        spellcheck={false}
        value={query}
        onInput={(event) => setQuery(event.currentTarget.value)}
      />
      <output class={valid ? "muted" : "problem"}>{valid ? query && found : "Bad pattern"}</output>
      <IconButton
        icon={CaseSensitive}
        label="Match case"
        aria-pressed={caseSensitive}
        onClick={() => setCaseSensitive(!caseSensitive)}
      />
      <IconButton
        icon={Regex}
        label="Regular expression"
        aria-pressed={regex}
        onClick={() => setRegex(!regex)}
      />
      <IconButton icon={ArrowUp} label="Earlier match" keys="Enter" onClick={() => find("findPrevious")} />
      <IconButton icon={ArrowDown} label="Later match" keys="Shift+Enter" onClick={() => find("findNext")} />
      <IconButton icon={X} label="Close find" keys="Esc" onClick={close} />
    </search>
  );
}
