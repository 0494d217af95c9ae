import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../api/http";
import { MaxPath } from "../protocol.gen";
import { InlineError } from "../ui/Message";
import { toastError } from "../ui/toast";
import { nameOf } from "./paths";
import type { Naming, Tree } from "./tree";

// An input drops line breaks, so a name's line breaks are edited as visible symbols.
const escapeBreaks = (name: string) => name.replaceAll("\n", "␊").replaceAll("\r", "␍");
const unescapeBreaks = (text: string) => text.replaceAll("␊", "\n").replaceAll("␍", "\r");

/** The inline name input in a row of the tree. Enter or blur submits the name, and Escape cancels. */
export function NameField({ tree, naming }: { tree: Tree; naming: Naming }) {
  const old = "rename" in naming ? nameOf(naming.rename) : "";
  const [text, setText] = useState(escapeBreaks(old));
  const [error, setError] = useState<ApiError>();
  const input = useRef<HTMLInputElement>(null);
  const settled = useRef(false);

  useLayoutEffect(() => {
    const extension = text.lastIndexOf(".");
    input.current?.focus({ preventScroll: true });
    input.current?.setSelectionRange(0, extension > 0 ? extension : text.length);
    return () => {
      settled.current = true;
      if (tree.naming.peek() === naming) tree.naming.value = undefined;
    };
  }, []);

  function close() {
    settled.current = true;
    if (input.current?.matches(":focus")) input.current.closest<HTMLElement>("[role=tree]")?.focus();
    if (tree.naming.peek() === naming) tree.naming.value = undefined;
  }
  async function submit(typed: string) {
    if (settled.current) return;
    settled.current = true;
    try {
      if (typed.trim() && typed !== escapeBreaks(old))
        await tree.submitName(naming, escapeBreaks(old) === old ? typed : unescapeBreaks(typed));
    } catch (cause) {
      if (input.current?.matches(":focus")) {
        settled.current = false;
        return setError(ApiError.from(cause));
      }
      toastError(ApiError.from(cause));
    }
    close();
  }
  function onKeyDown(event: KeyboardEvent) {
    if (event.isComposing) return;
    if (event.key === "Enter") void submit(input.current?.value ?? "");
    else if (event.key === "Escape") close();
    else return;
    event.preventDefault();
  }

  return (
    <div class="name-field grow">
      <input
        ref={input}
        aria-label={"rename" in naming ? "New name" : `Name of the new ${naming.make}`}
        aria-invalid={error !== undefined}
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
        maxLength={MaxPath}
        value={text}
        onInput={(event) => {
          setText(event.currentTarget.value);
          setError(undefined);
        }}
        onKeyDown={onKeyDown}
        // Switching to another window does not count as leaving the field.
        onBlur={(event) => document.hasFocus() && (error ? close() : submit(event.currentTarget.value))}
      />
      <InlineError error={error} />
    </div>
  );
}
