import { Check, Copy } from "lucide-preact";
import { useState } from "preact/hooks";
import { copy } from "./clipboard";
import { IconButton } from "./IconButton";

export function Copyable({ label, text }: { label: string; text: string }) {
  const [copied, setCopied] = useState(false);
  return (
    <div class="copyable row">
      <input
        class="grow"
        aria-label={label}
        readOnly
        value={text}
        onFocus={(event) => event.currentTarget.select()}
      />
      <IconButton
        icon={copied ? Check : Copy}
        label={copied ? "Copied" : "Copy"}
        onClick={() => copy(text).then(setCopied)}
        onBlur={() => setCopied(false)}
      />
    </div>
  );
}
