import type { LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

interface Props {
  /** What a button names as its popovertarget. */
  id: string;
  label: string;
  /** Hangs from the header's right end. */
  end?: boolean;
  children: ComponentChildren;
}

function step(event: KeyboardEvent, popover: HTMLElement): void {
  const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!by || event.target instanceof HTMLSelectElement) return;
  event.preventDefault();
  const stops = [...popover.querySelectorAll<HTMLElement>("a, button:enabled, input, select")];
  const at = stops.findIndex((stop) => stop.matches(":focus"));
  stops.at((at + by) % stops.length)?.focus();
}

/** A panel under the header. Its children exist only while it is open, so they load afresh. */
export function Popover({ id, label, end, children }: Props) {
  const [open, setOpen] = useState(false);
  return (
    <div
      id={id}
      popover="auto"
      role="dialog"
      aria-label={label}
      class={end ? "popover floating end" : "popover floating"}
      // Emptied only once hidden: the browser gives the focus back if it is still inside.
      onBeforeToggle={(event) => event.newState === "open" && setOpen(true)}
      onToggle={(event) => setOpen(event.newState === "open")}
      onKeyDown={(event) => step(event, event.currentTarget)}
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
