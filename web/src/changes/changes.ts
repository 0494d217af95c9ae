import type { Bench } from "../shell/bench";

export class Changes {
  constructor(readonly bench: Bench) {}

  /** How many files have changed, for the tab. */
  get count(): number {
    return 0;
  }

  dispose(): void {}
}
