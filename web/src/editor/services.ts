import type { FileServices } from "../files/services";
import type { Editor } from "./editor";

/** What a feature needs to work on a session's files and open tabs in its editor. */
export interface EditorServices extends FileServices {
  readonly editor: Editor;
}
