import type { Bench } from "../shell/bench";

export function FilesPanel(_: { bench: Bench }) {
  return null;
}
