import { type LucideIcon, X } from "lucide-preact";
import { useLayoutEffect, useRef } from "preact/hooks";

export interface TabItem {
  key: string;
  label: string;
  icon: LucideIcon;
  /** The tooltip, if it says more than the label. */
  title?: string;
  unsaved?: boolean;
}

interface Props {
  label: string;
  /** The id of the element that the tabs control. The selected tab's id is this with "-tab". */
  controls: string;
  tabs: TabItem[];
  active?: string;
  select(key: string): void;
  /** Moves the focus into the selected tab's content. */
  focusContent(): void;
  close(key: string): void;
  rename?(key: string): void;
}

/** A row of tabs that can be closed. */
export function TabStrip({ label, controls, tabs, active, select, focusContent, close, rename }: Props) {
  const strip = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const tab = strip.current?.querySelector<HTMLElement>("[aria-selected=true]");
    if (!strip.current || !tab) return;
    if (strip.current.querySelector(":focus")) tab.focus();
    // The observer fires once immediately, and again when the pane is resized.
    const observer = new ResizeObserver(() => tab.scrollIntoView({ block: "nearest", inline: "nearest" }));
    observer.observe(strip.current);
    return () => observer.disconnect();
  }, [active]);

  function onKeyDown(event: KeyboardEvent, key: string, index: number) {
    const go = (to: number) => () => select(tabs.at(to % tabs.length)?.key ?? key);
    const run = {
      ArrowLeft: go(index - 1),
      ArrowRight: go(index + 1),
      Home: go(0),
      End: go(-1),
      F2: () => rename?.(key),
      Delete: () => close(key),
      Enter: focusContent,
      " ": focusContent,
    }[event.key];
    if (!run) return;
    event.preventDefault();
    run();
  }
  function click(event: MouseEvent, key: string) {
    if (event.target instanceof Element && event.target.closest(".tab-close")) close(key);
    else if (key === active) focusContent();
    else select(key);
  }

  if (tabs.length === 0) return null;
  return (
    <div ref={strip} class="tabs" role="tablist" aria-label={label}>
      {tabs.map(({ key, label, icon: Icon, title, unsaved }, index) => (
        <div
          key={key}
          id={key === active ? `${controls}-tab` : undefined}
          class={unsaved ? "tab unsaved" : "tab"}
          role="tab"
          aria-selected={key === active}
          aria-controls={controls}
          tabIndex={key === active ? 0 : -1}
          title={title ?? label}
          // A click should focus the tab's content, not the tab itself.
          onMouseDown={(event) => event.preventDefault()}
          onClick={(event) => click(event, key)}
          onAuxClick={(event) => event.button === 1 && close(key)}
          onDblClick={() => rename?.(key)}
          onKeyDown={(event) => onKeyDown(event, key, index)}
        >
          <Icon />
          <span class="clip">{label}</span>
          {unsaved && <span class="visually-hidden">, unsaved</span>}
          <span class="tab-close" title="Close" aria-hidden="true">
            <X />
          </span>
        </div>
      ))}
    </div>
  );
}
