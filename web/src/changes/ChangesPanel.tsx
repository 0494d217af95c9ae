import type { Bench } from "../shell/bench";

export function ChangesPanel(_: { bench: Bench }) {
  return null;
}
