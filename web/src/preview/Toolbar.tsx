import type { Signal } from "@preact/signals";
import { ArrowLeft, ArrowRight, ExternalLink, MonitorSmartphone, Plug, RotateCw, Zap } from "lucide-preact";
import { useState } from "preact/hooks";
import { IconButton } from "../ui/IconButton";
import { toastError } from "../ui/toast";
import { formatAddress, MAX_PATH, parseAddress } from "./address";
import { emulatingDevice } from "./Devices";
import type { Preview } from "./preview";

export function flip(choice: Signal<boolean>): void {
  choice.value = !choice.value;
}

function AddressBar({ preview }: { preview: Preview }) {
  // While the user types, the page's own navigation does not replace the text.
  const [draft, setDraft] = useState<string>();
  const address = preview.address.value;
  const text = draft ?? (address ? formatAddress(address) : "");
  function submit(): void {
    const next = parseAddress(text, address);
    if (next) {
      setDraft(undefined);
      preview.go(next);
    } else toastError({ message: "Type a port in the sandbox, such as 3000 or localhost:3000/page" });
  }
  return (
    <input
      class="grow"
      data-autofocus
      aria-label="Preview address"
      placeholder="Port, such as 3000"
      autocomplete="off"
      autocapitalize="off"
      enterkeyhint="go"
      spellcheck={false}
      maxLength={MAX_PATH}
      value={text}
      onInput={(event) => setDraft(event.currentTarget.value)}
      onBlur={() => setDraft(undefined)}
      onKeyDown={(event) => {
        if (event.key === "Enter" && !event.isComposing) submit();
        else if (event.key === "Escape") setDraft(undefined);
      }}
    />
  );
}

export function Toolbar({ preview }: { preview: Preview }) {
  const empty = !preview.address.value;
  const toggle = (choice: Signal<boolean>) => ({
    disabled: empty,
    "aria-pressed": choice.value && !empty,
    onClick: () => flip(choice),
  });
  return (
    <div class="bar preview-bar">
      <IconButton
        icon={ArrowLeft}
        label="Back"
        disabled={!preview.canGoBack.value}
        onClick={() => preview.back()}
      />
      <IconButton
        icon={ArrowRight}
        label="Forward"
        disabled={!preview.canGoForward.value}
        onClick={() => preview.forward()}
      />
      <IconButton icon={RotateCw} label="Reload" disabled={empty} onClick={() => preview.reload()} />
      <AddressBar preview={preview} />
      <IconButton icon={Plug} label="Listening ports" {...toggle(preview.choosing)} />
      <IconButton icon={Zap} label="Reload on save" {...toggle(preview.reloadOnSave)} />
      <IconButton icon={MonitorSmartphone} label="Device sizes" {...toggle(emulatingDevice)} />
      <IconButton
        icon={ExternalLink}
        label="Open in new tab"
        disabled={empty}
        onClick={() => preview.openInTab()}
      />
    </div>
  );
}
