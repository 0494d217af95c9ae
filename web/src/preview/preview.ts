import type { Bench } from "../shell/bench";

export class Preview {
  constructor(readonly bench: Bench) {}

  /** Shows a port in the preview pane. */
  open(_port: number): void {}

  dispose(): void {}
}
