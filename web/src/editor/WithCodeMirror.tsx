import type { VNode } from "preact";
import { useLoad } from "../api/hooks";
import { Failure, Loading } from "../ui/Message";

/**
 * The lazily loaded module with all the code that needs CodeMirror. Outside text/, import only its types
 * directly.
 */
export type CodeMirrorModule = typeof import("./text");

let code: CodeMirrorModule | undefined;

export async function loadCodeMirror(): Promise<CodeMirrorModule> {
  code ??= await import("./text").catch(() => {
    throw new Error("The editor's code did not load. Check the connection, then reload the page.");
  });
  return code;
}

export function WithCodeMirror({ children }: { children: (code: CodeMirrorModule) => VNode }) {
  const { error } = useLoad(loadCodeMirror);
  if (code) return children(code);
  // A browser does not refetch a module that failed to load, so retrying needs a reload.
  if (error) return <Failure title="Cannot show this" error={error} retry={() => location.reload()} />;
  return <Loading title="Loading the editor…" />;
}
