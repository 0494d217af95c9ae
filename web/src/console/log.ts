import type { Bench } from "../shell/bench";

export class ConsoleLog {
  constructor(readonly bench: Bench) {}

  dispose(): void {}
}
