import { Download, ImageOff } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { IconButton } from "../ui/IconButton";
import { Message } from "../ui/Message";
import { formatBytes } from "../ui/size";

/**
 * Images use data: URLs, never blob: URLs. An SVG at a blob: URL that is opened in a new tab would run its
 * scripts on the IDE's origin.
 */
function useDataUrl(blob: Blob): string | undefined {
  const [url, setUrl] = useState<string>();
  useEffect(() => {
    const reader = new FileReader();
    reader.onload = () => setUrl(String(reader.result));
    reader.readAsDataURL(blob);
    return () => reader.abort();
  }, [blob]);
  return url;
}

export function ImageView({ blob, name, download }: { blob: Blob; name: string; download(): void }) {
  const url = useDataUrl(blob);
  const [actual, setActual] = useState(false);
  const [size, setSize] = useState<{ width: number; height: number }>();
  const [failed, setFailed] = useState<string>();
  const broken = url !== undefined && failed === url;
  return (
    <>
      <div class="editor-tools">
        <span class="grow clip muted">
          {size && !broken && `${size.width} × ${size.height} · `}
          {formatBytes(blob.size)}
        </span>
        <button type="button" aria-pressed={!actual} onClick={() => setActual(false)}>
          Fit
        </button>
        <button type="button" aria-pressed={actual} onClick={() => setActual(true)}>
          Actual size
        </button>
        <IconButton icon={Download} label="Download" onClick={download} />
      </div>
      {broken ? (
        <Message icon={ImageOff} title="This image cannot be shown">
          <p>It is damaged, or not in a format that this browser reads.</p>
        </Message>
      ) : (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it.
        <section class={actual ? "picture" : "picture fit"} aria-label="Image" tabIndex={0}>
          {url && (
            <img
              src={url}
              alt={name}
              style={size && { "--width": size.width, "--height": size.height }}
              onLoad={({ currentTarget: image }) =>
                setSize({ width: image.naturalWidth, height: image.naturalHeight })
              }
              onError={() => setFailed(url)}
            />
          )}
        </section>
      )}
    </>
  );
}
