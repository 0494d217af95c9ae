import { SquareTerminal, X } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Terminal } from "../protocol.gen";
import { closeDialog, Dialog, openDialog } from "../ui/Dialog";
import { TextField } from "../ui/TextField";
import type { Terminals } from "./terminals";

const MAX_NAME = 64;

export function RenameDialog({ terminals, terminal }: { terminals: Terminals; terminal: Terminal }) {
  const [name, setName] = useState(terminal.name);
  function run() {
    terminals.rename(terminal.id, name.trim());
    closeDialog();
  }
  return (
    <Dialog
      title="Rename terminal"
      action={{ label: "Rename", run, disabled: !name.trim() || !terminals.connection.ready.value }}
    >
      <TextField label="Name" maxLength={MAX_NAME} value={name} set={setName} />
    </Dialog>
  );
}

export function Tabs({ terminals }: { terminals: Terminals }) {
  const list = terminals.list.value;
  const active = terminals.active.value;
  const strip = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const tab = strip.current?.querySelector<HTMLElement>("[aria-selected=true]");
    tab?.scrollIntoView({ block: "nearest", inline: "nearest" });
    if (strip.current?.querySelector(":focus")) tab?.focus();
  }, [active]);

  const rename = (terminal: Terminal) =>
    openDialog(<RenameDialog terminals={terminals} terminal={terminal} />);
  function key(event: KeyboardEvent, terminal: Terminal) {
    const enter = () => active?.view.xterm.focus();
    const run = {
      ArrowLeft: () => terminals.step(-1),
      ArrowRight: () => terminals.step(1),
      Home: () => terminals.select((list[0] ?? terminal).id),
      End: () => terminals.select((list.at(-1) ?? terminal).id),
      F2: () => rename(terminal),
      Delete: () => terminals.close(terminal.id),
      Enter: enter,
      " ": enter,
    }[event.key];
    if (!run) return;
    event.preventDefault();
    run();
  }
  function click(event: MouseEvent, terminal: Terminal) {
    if (event.target instanceof Element && event.target.closest(".tab-close")) terminals.close(terminal.id);
    else if (terminal.id === active?.id) active.view.xterm.focus();
    else terminals.select(terminal.id);
  }

  if (list.length === 0) return null;
  return (
    <div ref={strip} class="tabs" role="tablist" aria-label="Terminals">
      {list.map((terminal) => (
        <div
          key={terminal.id}
          id={`tab-${terminal.id}`}
          class="tab"
          role="tab"
          aria-selected={terminal.id === active?.id}
          aria-controls="terminal-area"
          tabIndex={terminal.id === active?.id ? 0 : -1}
          title={terminal.name}
          // A click is meant for the terminal, so the tab does not take the focus.
          onMouseDown={(event) => event.preventDefault()}
          onClick={(event) => click(event, terminal)}
          onDblClick={() => rename(terminal)}
          onKeyDown={(event) => key(event, terminal)}
        >
          <SquareTerminal />
          <span class="clip">{terminal.name}</span>
          <span class="tab-close" title="Close" aria-hidden="true">
            <X />
          </span>
        </div>
      ))}
    </div>
  );
}
