import { signal } from "@preact/signals";
import { X } from "lucide-preact";
import { IconButton } from "./IconButton";
import { asSentence } from "./Message";

const MAX_TOASTS = 3;
const BRIEF_MS = 3000;
const LONG_MS = 15_000;

interface Toast {
  text: string;
  problem?: boolean;
  action?: { label: string; run(): void };
}

const toasts = signal<Toast[]>([]);

function dismiss(gone: Toast): void {
  toasts.value = toasts.peek().filter((other) => other !== gone);
}

/** Shows a brief notification. It replaces an earlier toast with the same text. */
export function toast(fresh: Toast): void {
  toasts.value = [...toasts.peek().filter((old) => old.text !== fresh.text), fresh].slice(-MAX_TOASTS);
  setTimeout(() => dismiss(fresh), fresh.problem || fresh.action ? LONG_MS : BRIEF_MS);
}

export function toastError(error: { message: string }): void {
  toast({ text: asSentence(error.message), problem: true });
}

export function Toasts() {
  return (
    <div class="toasts" role="status">
      {toasts.value.map((shown) => (
        <div key={shown.text} class="toast floating row">
          <span class={shown.problem ? "grow problem" : "grow"}>{shown.text}</span>
          {shown.action && (
            <button
              type="button"
              class="plain"
              onClick={() => {
                dismiss(shown);
                shown.action?.run();
              }}
            >
              {shown.action.label}
            </button>
          )}
          <IconButton icon={X} label="Dismiss" onClick={() => dismiss(shown)} />
        </div>
      ))}
    </div>
  );
}
