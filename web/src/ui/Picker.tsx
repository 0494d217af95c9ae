import "./picker.css";
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useState } from "preact/hooks";
import { closeDialog, useModal } from "./Dialog";

export interface Choice {
  key: string;
  label: string;
  /** Dimmed text after the label. */
  detail?: string;
  keys?: string;
  run(): void;
}

interface Props {
  title: string;
  query: string;
  setQuery(query: string): void;
  choices: Choice[];
  /** Whether the choices for the current query are still loading. Enter waits until they have loaded. */
  busy?: boolean;
  /** A note under the choices, such as why there are none, or that there are more. */
  children?: ComponentChildren;
}

/** A dialog in which typing narrows a list. Open it with openDialog. */
export function Picker({ title, query, setQuery, choices, busy, children }: Props) {
  const { ref, onCancel } = useModal();
  const list = useId();
  const [highlighted, setHighlighted] = useState(0);
  const [enterPending, setEnterPending] = useState(false);
  const at = Math.min(highlighted, choices.length - 1);

  function choose(choice?: Choice) {
    if (!choice) return;
    // Close first, so that the previous focus is restored before the choice moves it.
    ref.current?.close();
    closeDialog();
    choice.run();
  }
  useLayoutEffect(() => {
    if (!enterPending || busy) return;
    setEnterPending(false);
    choose(choices[at]);
  });
  useLayoutEffect(() => {
    ref.current?.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  }, [at, query]);

  function onKeyDown(event: KeyboardEvent) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || (!by && event.key !== "Enter")) return;
    event.preventDefault();
    if (by) setHighlighted((at + by + choices.length) % Math.max(choices.length, 1));
    else setEnterPending(true);
  }
  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents: a click on the backdrop does what Escape does.
    <dialog
      ref={ref}
      class="floating picker"
      aria-label={title}
      onCancel={onCancel}
      onClick={(event) => event.target === event.currentTarget && closeDialog()}
    >
      <input
        role="combobox"
        aria-label={title}
        aria-expanded={choices.length > 0}
        aria-controls={list}
        aria-activedescendant={at >= 0 ? `${list}-${at}` : undefined}
        placeholder={title}
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
        maxLength={256}
        value={query}
        onKeyDown={onKeyDown}
        onInput={(event) => {
          setHighlighted(0);
          setQuery(event.currentTarget.value);
        }}
      />
      <div id={list} role="listbox" aria-label={title} aria-busy={busy} hidden={choices.length === 0}>
        {choices.map((choice, i) => (
          // biome-ignore lint/a11y/useKeyWithClickEvents: the field takes the keys.
          <div
            key={choice.key}
            id={`${list}-${i}`}
            class="item"
            role="option"
            tabIndex={-1}
            aria-selected={i === at}
            onClick={() => choose(choice)}
          >
            <span class="clip">{choice.label}</span>
            <span class="clip grow muted">{choice.detail}</span>
            {choice.keys && <kbd class="muted wide-only">{choice.keys}</kbd>}
          </div>
        ))}
      </div>
      {children && (
        <p class="muted" role="status">
          {children}
        </p>
      )}
    </dialog>
  );
}
