import type { LucideIcon } from "lucide-preact";
import { useLayoutEffect } from "preact/hooks";
import { closeDialog, useModal } from "../ui/Dialog";

const EDGE = 6;

export interface MenuItem {
  label: string;
  icon: LucideIcon;
  keys?: string;
  run(): void;
}

/** A menu at a point of the page, with a line between its groups. Open it with openDialog. */
export function Menu({ label, x, y, groups }: { label: string; x: number; y: number; groups: MenuItem[][] }) {
  const { ref, onCancel } = useModal();
  useLayoutEffect(() => {
    const menu = ref.current;
    if (!menu) return;
    menu.style.left = `${Math.max(EDGE, Math.min(x, innerWidth - menu.offsetWidth - EDGE))}px`;
    menu.style.top = `${Math.max(EDGE, Math.min(y, innerHeight - menu.offsetHeight - EDGE))}px`;
  }, [x, y]);

  function choose(item: MenuItem) {
    // Close first, so that the previous focus is restored before the choice moves it.
    ref.current?.close();
    closeDialog();
    item.run();
  }
  function onKeyDown(event: KeyboardEvent) {
    const items = [...(ref.current?.querySelectorAll("button") ?? [])];
    const at = items.findIndex((item) => item.matches(":focus"));
    const to = { ArrowDown: at + 1, ArrowUp: Math.max(at, 0) - 1, Home: 0, End: -1 }[event.key];
    if (event.key === "Tab") closeDialog();
    else if (to === undefined) return;
    else items.at(to % items.length)?.focus();
    event.preventDefault();
  }
  return (
    <dialog
      ref={ref}
      class="floating menu"
      aria-label={label}
      onCancel={onCancel}
      onKeyDown={onKeyDown}
      onClick={(event) => event.target === event.currentTarget && closeDialog()}
      onContextMenu={(event) => {
        event.preventDefault();
        if (event.target === event.currentTarget && event.button === 2) closeDialog();
      }}
    >
      <div role="menu" aria-label={label}>
        {groups.map((group, i) => [
          i > 0 && <hr key={group[0]?.label.concat(" above")} />,
          group.map((item) => (
            <button key={item.label} type="button" class="item" role="menuitem" onClick={() => choose(item)}>
              <item.icon />
              <span class="grow">{item.label}</span>
              {item.keys && <kbd class="muted wide-only">{item.keys}</kbd>}
            </button>
          )),
        ])}
      </div>
    </dialog>
  );
}
