import { Dialog } from "../ui/Dialog";
import { COMMANDS, keysFor, SHORTCUTS } from "./shortcuts";

export function ShortcutsDialog() {
  const rows = [
    ...COMMANDS.map((command) => [SHORTCUTS[command].does, keysFor(command)]),
    ["Newline in Claude Code", "Shift+Enter"],
    ["Scroll back, forward", "Shift+PgUp, PgDn"],
    ["On a tab: rename, close", "F2, Delete"],
  ];
  return (
    <Dialog title="Keyboard shortcuts">
      <dl class="shortcuts">
        {rows.map(([does, keys]) => (
          <div key={does} class="row">
            <dt class="grow">{does}</dt>
            <dd>
              <kbd>{keys}</kbd>
            </dd>
          </div>
        ))}
      </dl>
      <p class="muted">To select text in a program that uses the mouse, hold Shift (Option on a Mac).</p>
    </Dialog>
  );
}
