import { signal } from "@preact/signals";
import { X } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { IconButton } from "./IconButton";

const current = signal<VNode | undefined>(undefined);

/** Shows a component that renders a Dialog, replacing any dialog that is open. */
export function openDialog(dialog: VNode): void {
  current.value = dialog;
}

export function closeDialog(): void {
  current.value = undefined;
}

export function Dialogs() {
  return current.value ?? null;
}

interface Props {
  title: string;
  children: ComponentChildren;
  /** The primary button. A dialog without an action has no footer. */
  action?: { label: string; run(): void; danger?: boolean; disabled?: boolean };
  /** A secondary button, beside Cancel. */
  secondary?: { label: string; run(): void };
}

/** Makes a dialog element modal while the component is mounted. */
export function useModal() {
  const ref = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    dialog?.querySelector("input")?.select();
    // close() restores the previous focus. Removing the element does not.
    return () => dialog?.close();
  }, []);
  function onCancel(event: Event) {
    event.preventDefault();
    closeDialog();
  }
  return { ref, onCancel };
}

export function Dialog({ title, children, action, secondary }: Props) {
  const { ref, onCancel } = useModal();
  const heading = useId();
  function submit(event: Event) {
    event.preventDefault();
    action?.run();
  }
  return (
    <dialog ref={ref} class="floating" aria-labelledby={heading} onCancel={onCancel}>
      <form onSubmit={submit}>
        <h2 id={heading}>{title}</h2>
        {children}
        {action && (
          <footer class="row">
            <button type="button" class="plain" onClick={closeDialog}>
              Cancel
            </button>
            {secondary && (
              <button type="button" class="plain" onClick={secondary.run}>
                {secondary.label}
              </button>
            )}
            <button
              type="submit"
              class={action.danger ? "primary danger" : "primary"}
              disabled={action.disabled}
            >
              {action.label}
            </button>
          </footer>
        )}
        <IconButton icon={X} label="Close" class="dialog-close" onClick={closeDialog} />
      </form>
    </dialog>
  );
}
