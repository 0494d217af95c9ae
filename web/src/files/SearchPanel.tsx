import type { Bench } from "../shell/bench";

export function SearchPanel(_: { bench: Bench }) {
  return null;
}
