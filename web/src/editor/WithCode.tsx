import type { VNode } from "preact";
import { useLoad } from "../api/hooks";
import { Failure, Loading } from "../ui/Message";

/** All that needs CodeMirror. Outside text/, only its types may be imported directly. */
export type Code = typeof import("./text");

let code: Code | undefined;

export async function loadCode(): Promise<Code> {
  code ??= await import("./text").catch(() => {
    throw new Error("The editor's code did not load. Check the connection, then reload the page.");
  });
  return code;
}

export function WithCode({ children }: { children: (code: Code) => VNode }) {
  const { error } = useLoad(loadCode);
  if (code) return children(code);
  // A browser does not fetch again a module that once failed.
  if (error) return <Failure title="Cannot show this" error={error} retry={() => location.reload()} />;
  return <Loading title="Loading the editor…" />;
}
