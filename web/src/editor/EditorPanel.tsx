import type { Bench } from "../shell/bench";

export function EditorPanel(_: { bench: Bench }) {
  return null;
}
