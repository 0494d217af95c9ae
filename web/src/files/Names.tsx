import { shown } from "./paths";
import { count } from "./words";

const MAX_NAMED = 200;
/** More than this may not fit, and a list that scrolls must take the focus. */
const FITTING = 3;

/** The files that a question is about. */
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
