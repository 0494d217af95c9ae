import { ApiError, errorFromResponse } from "../api/http";
import { type Expected, type FilesApi, preconditionHeaders } from "./api";

interface Options {
  expected: Expected;
  abortOn: AbortSignal;
  progress(bytes: number): void;
}

/** Uploads a file with no timeout. It uses XMLHttpRequest, because fetch does not report upload progress. */
export async function put(files: FilesApi, path: string, file: Blob, options: Options): Promise<void> {
  const { expected, abortOn, progress } = options;
  abortOn.throwIfAborted();
  const request = new XMLHttpRequest();
  const abort = () => request.abort();
  request.open("PUT", `/api/${files.route("file", path)}`);
  for (const [name, value] of Object.entries(preconditionHeaders(expected)))
    request.setRequestHeader(name, value);
  request.upload.onprogress = ({ loaded }) => progress(loaded);
  abortOn.addEventListener("abort", abort);
  await new Promise((done) => {
    request.onloadend = done;
    request.send(file);
  });
  abortOn.removeEventListener("abort", abort);
  const { status, responseText } = request;
  if (status === 0) throw new ApiError("unreachable", "The connection broke, or the file could not be read.");
  if (status >= 300) throw await errorFromResponse(new Response(responseText, { status }));
}
