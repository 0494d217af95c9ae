import type { LucideIcon } from "lucide-preact";
import type { ButtonHTMLAttributes } from "preact";

interface Props extends ButtonHTMLAttributes<HTMLButtonElement> {
  icon: LucideIcon;
  label: string;
  /** The keyboard shortcut, shown in the tooltip. */
  keys?: string;
  class?: string;
}

export function IconButton({ icon: Icon, label, keys, class: extra = "", ...rest }: Props) {
  return (
    <button
      type="button"
      class={`icon ${extra}`}
      aria-label={label}
      title={keys ? `${label} (${keys})` : label}
      {...rest}
    >
      <Icon />
    </button>
  );
}
