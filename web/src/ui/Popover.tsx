import type { LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

interface Props {
  /** The id that a button gives as its popovertarget. */
  id: string;
  label: string;
  /** Whether it is aligned with the header's right edge. */
  alignEnd?: boolean;
  children: ComponentChildren;
}

function moveFocus(event: KeyboardEvent, popover: HTMLElement): void {
  const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!by || event.target instanceof HTMLSelectElement) return;
  event.preventDefault();
  const stops = [...popover.querySelectorAll<HTMLElement>("a, button:enabled, input, select")];
  const at = stops.findIndex((stop) => stop.matches(":focus"));
  stops.at((at + by) % stops.length)?.focus();
}

/**
 * A dropdown under the header. Its children are mounted only while it is open, so they load afresh each time.
 */
export function Popover({ id, label, alignEnd, children }: Props) {
  const [open, setOpen] = useState(false);
  return (
    <div
      id={id}
      popover="auto"
      role="dialog"
      aria-label={label}
      class={alignEnd ? "popover floating end" : "popover floating"}
      // The children are unmounted only after it is hidden, because the browser restores the previous focus
      // only if the focus is still inside.
      onBeforeToggle={(event) => event.newState === "open" && setOpen(true)}
      onToggle={(event) => setOpen(event.newState === "open")}
      onKeyDown={(event) => moveFocus(event, event.currentTarget)}
      onClick={(event) => {
        const chosen = event.target instanceof Element && event.target.closest("a.item, button.item");
        if (chosen) event.currentTarget.hidePopover();
      }}
    >
      {open && children}
    </div>
  );
}

/** A command in a Popover, which closes when it is chosen. */
export function Item({ icon: Icon, label, run }: { icon: LucideIcon; label: string; run(): void }) {
  return (
    <button type="button" class="item" onClick={() => setTimeout(run)}>
      <Icon />
      {label}
    </button>
  );
}
