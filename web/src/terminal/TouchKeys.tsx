import { ArrowDown, ArrowLeft, ArrowRight, ArrowUp, ClipboardPaste } from "lucide-preact";
import { IconButton } from "../ui/IconButton";
import { toast } from "../ui/toast";
import { paste } from "./clipboard";
import type { View } from "./view";

const ARROWS = [
  { label: "Left", icon: ArrowLeft, final: "D" },
  { label: "Down", icon: ArrowDown, final: "B" },
  { label: "Up", icon: ArrowUp, final: "A" },
  { label: "Right", icon: ArrowRight, final: "C" },
];

/** The keys that an on-screen keyboard lacks. */
export function TouchKeys({ view }: { view: View }) {
  const { xterm, control } = view;
  function arrow(final: string) {
    const plain = xterm.modes.applicationCursorKeysMode ? "\x1bO" : "\x1b[";
    xterm.input((control.value ? "\x1b[1;5" : plain) + final);
  }
  function toggleControl() {
    control.value = !control.value;
    xterm.focus();
  }
  async function pasteClipboard() {
    try {
      paste(xterm, await navigator.clipboard.readText());
    } catch {
      toast({ text: "The browser refused to paste. Allow this site to use the clipboard.", problem: true });
    }
  }
  return (
    // Taking the focus would close the on-screen keyboard.
    <div
      class="touch-keys"
      role="toolbar"
      aria-label="Extra keys"
      onMouseDown={(event) => event.preventDefault()}
    >
      <button type="button" onClick={() => xterm.input("\x1b")}>
        Esc
      </button>
      <button type="button" onClick={() => xterm.input("\t")}>
        Tab
      </button>
      <button type="button" aria-pressed={control.value} onClick={toggleControl}>
        Ctrl
      </button>
      {ARROWS.map(({ label, icon, final }) => (
        <IconButton key={final} icon={icon} label={label} onClick={() => arrow(final)} />
      ))}
      <IconButton icon={ClipboardPaste} label="Paste" onClick={pasteClipboard} />
    </div>
  );
}
