export const UTF8 = "UTF-8";

export interface Decoded {
  /** For UTF-8 this is the exact content, including any BOM. For other encodings it is only for display. */
  raw: string;
  encoding: string;
}

/**
 * Reports whether the content looks binary. Text has few control characters other than white space, backspace
 * and escape.
 */
function looksBinary(text: string): boolean {
  if (text.includes("\0")) return true;
  const sample = text.slice(0, 8192);
  const controls = [...sample].filter((char) => char < " " && !"\b\t\n\v\f\r\x1b".includes(char));
  return controls.length > sample.length / 20;
}

function guess(bytes: Uint8Array): Decoded {
  const read = (label: string, encoding: string) => ({ raw: new TextDecoder(label).decode(bytes), encoding });
  const [a, b, c, d] = bytes;
  if ((a === 0xff && b === 0xfe) || (a && b === 0 && c && d === 0)) return read("utf-16le", "UTF-16 LE");
  if ((a === 0xfe && b === 0xff) || (a === 0 && b && c === 0 && d)) return read("utf-16be", "UTF-16 BE");
  const damaged = read("utf-8", "Damaged UTF-8");
  const count = (pattern: RegExp) => damaged.raw.slice(0, 1 << 18).match(pattern)?.length ?? 0;
  return count(/[\x80-\ufffc]/g) > count(/\ufffd/g) ? damaged : read("windows-1252", "Latin-1");
}

/** Decodes a file's bytes. It returns undefined if they are not text. */
export function decode(bytes: Uint8Array): Decoded | undefined {
  if (!bytes.includes(0)) {
    try {
      return {
        raw: new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes),
        encoding: UTF8,
      };
    } catch {}
  }
  const guessed = guess(bytes);
  return looksBinary(guessed.raw) ? undefined : guessed;
}
