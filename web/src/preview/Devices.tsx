import { signal } from "@preact/signals";
import { RotateCwSquare } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { IconButton } from "../ui/IconButton";
import { preference } from "../ui/preference";

const SIZES = { Phone: [390, 844], Tablet: [820, 1180], Laptop: [1280, 800] } as const;
type Device = keyof typeof SIZES;
const DEVICES = Object.keys(SIZES) as Device[];
/** The space around a device. */
const MARGIN = 12;

/** Whether the page is shown at a device's size, instead of filling the pane. */
export const emulatingDevice = preference<boolean>("preview.sized", [true, false], false);
const device = preference<Device>("preview.device", DEVICES, "Phone");
const rotated = signal(false);

function deviceSize(): { width: number; height: number } {
  const [width, height] = SIZES[device.value];
  return rotated.value ? { width: height, height: width } : { width, height };
}

export function DeviceBar() {
  const { width, height } = deviceSize();
  return (
    <fieldset class="bar preview-devices" aria-label="Device">
      {DEVICES.map((name) => (
        <button
          key={name}
          type="button"
          aria-pressed={device.value === name}
          onClick={() => {
            device.value = name;
          }}
        >
          {name}
        </button>
      ))}
      <span class="grow clip muted">
        {width} × {height}
      </span>
      <IconButton
        icon={RotateCwSquare}
        label="Rotate"
        onClick={() => {
          rotated.value = !rotated.value;
        }}
      />
    </fieldset>
  );
}

/** Gives its child the device's size, scaled down to fit. */
export function Stage({ children }: { children: ComponentChildren }) {
  const stage = useRef<HTMLDivElement>(null);
  const [available, setAvailable] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => entry && setAvailable(entry.contentRect));
    if (stage.current) observer.observe(stage.current);
    return () => observer.disconnect();
  }, []);
  const { width, height } = deviceSize();
  const fit = Math.min(1, (available.width - 2 * MARGIN) / width, (available.height - 2 * MARGIN) / height);
  const style = { width: `${width}px`, height: `${height}px`, scale: String(Math.max(fit, 0.05)) };
  return (
    <div ref={stage} class="preview-stage">
      <div
        class={emulatingDevice.value ? "preview-screen sized" : "preview-screen"}
        style={emulatingDevice.value ? style : {}}
      >
        {children}
      </div>
    </div>
  );
}
