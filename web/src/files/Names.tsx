import { shown } from "./paths";
import { count } from "./words";

const MAX_NAMED = 200;
/** A longer list may scroll, and a list that scrolls must be focusable. */
const FITTING = 3;

/** The list of file names in a confirmation. */
export function Names({ names }: { names: string[] }) {
  return (
    <ul class="names muted" tabIndex={names.length > FITTING ? 0 : undefined}>
      {names.slice(0, MAX_NAMED).map((name) => (
        <li key={name}>{shown(name)}</li>
      ))}
      {names.length > MAX_NAMED && <li>and {count(names.length - MAX_NAMED, "other")}</li>}
    </ul>
  );
}
