import { MAC } from "../commands/commands";

interface Shortcut {
  title: string;
  /**
   * The key as it is displayed. Unless `mac` applies, it is pressed with Ctrl+Shift, which programs cannot
   * distinguish from Ctrl.
   */
  key: string;
  /** The KeyboardEvent.code, for keys that Shift turns into another character. */
  code?: string;
  /** Pressed with Command on a Mac. */
  mac?: boolean;
}

export const SHORTCUTS = {
  leave: { title: "Leave the terminal", key: "L" },
  open: { title: "New terminal", key: "`", code: "Backquote" },
  previous: { title: "Previous terminal", key: "[", code: "BracketLeft" },
  next: { title: "Next terminal", key: "]", code: "BracketRight" },
  find: { title: "Find in the terminal", key: "F", mac: true },
  copy: { title: "Copy from the terminal", key: "C", mac: true },
  paste: { title: "Paste into the terminal", key: "V", mac: true },
} satisfies Record<string, Shortcut>;

export type Command = keyof typeof SHORTCUTS;
const COMMANDS = Object.keys(SHORTCUTS) as Command[];

export function keysFor(command: Command): string {
  const { key, mac }: Shortcut = SHORTCUTS[command];
  return MAC && mac ? `⌘${key}` : `Ctrl+Shift+${key}`;
}

/** What each key does in the terminal's pane. */
export const TERMINAL_KEYS: [string, string][] = [
  ...COMMANDS.map((command): [string, string] => [SHORTCUTS[command].title, keysFor(command)]),
  ["Newline in Claude Code", "Shift+Enter"],
  ["Scroll back, forward", "Shift+PgUp, PgDn"],
  ["On a terminal's tab: rename, close", "F2, Delete"],
];

export function commandFor(event: KeyboardEvent): Command | undefined {
  if (event.altKey || !(event.ctrlKey || event.metaKey)) return undefined;
  return COMMANDS.find((command) => {
    const { key, code, mac }: Shortcut = SHORTCUTS[command];
    const held = MAC && mac ? event.metaKey && !event.shiftKey : event.ctrlKey && event.shiftKey;
    if (!held) return false;
    // On other keyboard layouts, Ctrl+Shift with some of these keys types a control character.
    if (code) return event.code === code && !"_^@".includes(event.key);
    return /^[a-z]$/i.test(event.key) ? event.key.toUpperCase() === key : event.code === `Key${key}`;
  });
}
