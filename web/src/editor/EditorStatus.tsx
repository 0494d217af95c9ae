import type { Bench } from "../shell/bench";

export function EditorStatus(_: { bench: Bench }) {
  return null;
}
