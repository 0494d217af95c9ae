import type { Connection } from "../connection/connection";
import type { Editor } from "../editor/editor";
import type { Terminals } from "../terminal/terminals";
import type { DebugWatch } from "./watch";

/** What the debugger needs from the session's page. */
export interface DebugServices {
  readonly connection: Connection;
  readonly editor: Editor;
  readonly debug: DebugWatch;
  readonly terminals: Pick<Terminals, "loaded">;
}
