import type { Bench } from "../shell/bench";

export class Tree {
  constructor(readonly bench: Bench) {}

  dispose(): void {}
}
