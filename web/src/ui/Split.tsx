import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import { readStored, writeStored } from "./preference";

const MIN_PERCENT = 10;
const MAX_PERCENT = 90;
const STEP = 2;

interface Props {
  /** Identifies the saved size in localStorage. */
  name: string;
  /** The divider's accessible name. */
  label: string;
  /** The first part's share, in percent, until the user changes it. */
  initial: number;
  stacked?: boolean;
  shown: [boolean, boolean];
  children: [ComponentChildren, ComponentChildren];
}

const clamp = (share: number) => Math.round(Math.min(Math.max(share, MIN_PERCENT), MAX_PERCENT) * 10) / 10;

/** Two parts with a divider that can be dragged, or moved by keys. A part that is not shown keeps its state. */
export function Split({ name, label, initial, stacked, shown, children }: Props) {
  const container = useRef<HTMLDivElement>(null);
  const [share, setShare] = useState(() => clamp(Number(readStored(`layout.${name}.size`)) || initial));
  const [dragging, setDragging] = useState(false);
  function resize(to: number) {
    setShare(clamp(to));
    writeStored(`layout.${name}.size`, String(clamp(to)));
  }
  function drag(event: PointerEvent) {
    const box = container.current?.getBoundingClientRect();
    if (!box || !(event.target instanceof Element) || !event.target.hasPointerCapture(event.pointerId))
      return;
    resize(100 * (stacked ? (event.clientY - box.top) / box.height : (event.clientX - box.left) / box.width));
  }
  function onKeyDown(event: KeyboardEvent) {
    const [less, more] = stacked ? ["ArrowUp", "ArrowDown"] : ["ArrowLeft", "ArrowRight"];
    const to = {
      [less]: share - STEP,
      [more]: share + STEP,
      Home: MIN_PERCENT,
      End: MAX_PERCENT,
      Enter: initial,
    }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    resize(to);
  }
  return (
    <div ref={container} class={`split${stacked ? " stacked" : ""}${dragging ? " dragging" : ""}`}>
      <div class="part" style={{ flexGrow: share }} hidden={!shown[0]}>
        {children[0]}
      </div>
      <hr
        class="divider"
        hidden={!shown[0] || !shown[1]}
        tabIndex={0}
        aria-label={label}
        aria-orientation={stacked ? "horizontal" : "vertical"}
        aria-valuenow={Math.round(share)}
        aria-valuemin={MIN_PERCENT}
        aria-valuemax={MAX_PERCENT}
        onPointerDown={(event) => {
          event.preventDefault();
          event.currentTarget.setPointerCapture(event.pointerId);
          setDragging(true);
        }}
        onPointerMove={drag}
        onLostPointerCapture={() => setDragging(false)}
        onDblClick={() => resize(initial)}
        onKeyDown={onKeyDown}
      />
      <div class="part" style={{ flexGrow: 100 - share }} hidden={!shown[1]}>
        {children[1]}
      </div>
    </div>
  );
}
