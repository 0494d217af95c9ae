import type { Connection } from "../connection/connection";
import type { FilesApi } from "./api";
import type { FolderWatch } from "./watch";

/** What a feature needs to read, write and watch a session's files. */
export interface FileServices {
  readonly connection: Connection;
  readonly files: FilesApi;
  readonly watch: FolderWatch;
}
