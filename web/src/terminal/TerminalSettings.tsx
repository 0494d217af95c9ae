import { Minus, Plus } from "lucide-preact";
import { IconButton } from "../ui/IconButton";
import { FONT_SIZES, fontSize, screenReader } from "./emulator";

export function TerminalSettings() {
  function step(by: number) {
    fontSize.value = FONT_SIZES[FONT_SIZES.indexOf(fontSize.value) + by] ?? fontSize.value;
  }
  return (
    <>
      <div class="item">
        <span class="grow">Terminal text</span>
        <IconButton icon={Minus} label="Smaller text" onClick={() => step(-1)} />
        <output>{fontSize.value} px</output>
        <IconButton icon={Plus} label="Larger text" onClick={() => step(1)} />
      </div>
      <label class="item">
        <span class="grow">Screen reader mode</span>
        <input
          type="checkbox"
          checked={screenReader.value}
          onChange={(event) => {
            screenReader.value = event.currentTarget.checked;
          }}
        />
      </label>
    </>
  );
}
