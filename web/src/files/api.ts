import { call, LONG_TIMEOUT_MS, request, sessionRoute } from "../api/http";
import type { FileInfo, Found, Listing, Matches, Search } from "../protocol.gen";
import { download } from "./download";

/** The precondition of a write: the file has this version, the file does not exist, or none. */
export type Expected = { version: string } | "absent" | "anything";

export function preconditionHeaders(expected: Expected): Record<string, string> {
  if (expected === "absent") return { "If-None-Match": "*" };
  return { "If-Match": expected === "anything" ? "*" : `"${expected.version}"` };
}

/** The HTTP client for one session's files. */
export class FilesApi {
  constructor(private readonly id: string) {}

  /** The address, under /api/, of a route that takes a path. */
  route(name: "folder" | "stat" | "file" | "archive", path: string): string {
    return `${sessionRoute(this.id)}/${name}?${new URLSearchParams({ path })}`;
  }

  list = (path: string) => call<Listing>("GET", this.route("folder", path));
  stat = (path: string) => call<FileInfo>("GET", this.route("stat", path));
  remove = (path: string) => call<void>("DELETE", this.route("file", path), undefined, LONG_TIMEOUT_MS);
  makeFolder = (path: string) => call<void>("POST", `${sessionRoute(this.id)}/folder`, { path });
  move = (from: string, to: string) => call<void>("POST", `${sessionRoute(this.id)}/move`, { from, to });
  find = (q: string, abortOn: AbortSignal) =>
    call<Found>("GET", `${sessionRoute(this.id)}/find?${new URLSearchParams({ q })}`, undefined, abortOn);
  search = (search: Search, abortOn: AbortSignal) =>
    call<Matches>("POST", `${sessionRoute(this.id)}/search`, search, abortOn);

  /** Reads a whole file. A file larger than MaxEditable has no version. */
  async read(path: string): Promise<{ bytes: Uint8Array<ArrayBuffer>; version?: string }> {
    const response = await request(this.route("file", path), {
      signal: AbortSignal.timeout(LONG_TIMEOUT_MS),
    });
    // A reverse proxy that compresses may turn the ETag into a weak ETag.
    const version = response.headers.get("ETag")?.match(/"([0-9a-f]+)/)?.[1];
    return { bytes: new Uint8Array(await response.arrayBuffer()), version };
  }

  async write(path: string, body: Blob | Uint8Array<ArrayBuffer>, expected: Expected): Promise<FileInfo> {
    const init = {
      method: "PUT",
      headers: preconditionHeaders(expected),
      body,
      signal: AbortSignal.timeout(LONG_TIMEOUT_MS),
    };
    return (await request(this.route("file", path), init)).json();
  }

  /** Downloads a file, or a folder as a zip, and shows a toast if that fails. */
  download(path: string, folder = false): void {
    void download(this.id, this.route(folder ? "archive" : "file", path), path);
  }
}
