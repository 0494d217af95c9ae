import { TERMINAL_KEYS } from "../terminal/shortcuts";
import { Dialog } from "../ui/Dialog";
import { allCommands, keysLabel } from "./commands";

export function ShortcutsDialog() {
  const rows = new Map<string, string>();
  for (const command of allCommands()) {
    const keys = keysLabel(command);
    if (keys) rows.set(command.title, keys);
  }
  return (
    <Dialog title="Keyboard shortcuts">
      <dl class="shortcuts" tabIndex={0}>
        {[...new Map([...rows, ...TERMINAL_KEYS])].map(([title, keys]) => (
          <div key={title} class="row">
            <dt class="grow">{title}</dt>
            <dd>
              <kbd>{keys}</kbd>
            </dd>
          </div>
        ))}
      </dl>
      <p class="muted">
        In a terminal, F1 and Ctrl with no Shift go to the program. To select text in one that uses the mouse,
        hold Shift (Option on a Mac).
      </p>
    </Dialog>
  );
}
