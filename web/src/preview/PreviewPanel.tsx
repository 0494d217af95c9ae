import type { Bench } from "../shell/bench";

export function PreviewPanel(_: { bench: Bench }) {
  return null;
}
