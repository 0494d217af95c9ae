import { count } from "./count";
import { printable } from "./paths";

const MAX_NAMED = 200;
/** A longer list may scroll, and a list that scrolls must be focusable. */
const MAX_WITHOUT_SCROLLING = 3;

/** The list of file names in a confirmation. */
export function NameList({ names }: { names: string[] }) {
  return (
    <ul class="names muted" tabIndex={names.length > MAX_WITHOUT_SCROLLING ? 0 : undefined}>
      {names.slice(0, MAX_NAMED).map((name) => (
        <li key={name}>{printable(name)}</li>
      ))}
      {names.length > MAX_NAMED && <li>and {count(names.length - MAX_NAMED, "other")}</li>}
    </ul>
  );
}
