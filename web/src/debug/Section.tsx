import { signal } from "@preact/signals";
import { ChevronRight } from "lucide-preact";
import type { ComponentChildren } from "preact";

/** The sections that the user has opened or closed, by title. The state is kept from one stop to the next. */
const chosen = signal<Record<string, boolean>>({});

interface Props {
  title: string;
  /** Whether it starts closed. */
  closed?: boolean;
  /** Buttons beside the title. */
  tools?: ComponentChildren;
  children: ComponentChildren;
}

/** A collapsible part of the panel. Its children are mounted, and so load, only while it is open. */
export function Section({ title, closed, tools, children }: Props) {
  const open = chosen.value[title] ?? !closed;
  const toggle = () => {
    chosen.value = { ...chosen.peek(), [title]: !open };
  };
  return (
    <section class="debug-section" aria-label={title}>
      <header>
        <h3 class="grow">
          <button type="button" class="debug-row" aria-expanded={open} onClick={toggle}>
            <ChevronRight class="twisty" />
            {title}
          </button>
        </h3>
        {tools}
      </header>
      {open && children}
    </section>
  );
}
