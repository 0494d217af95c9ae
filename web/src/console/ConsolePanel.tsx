import type { Bench } from "../shell/bench";

export function ConsolePanel(_: { bench: Bench }) {
  return null;
}
