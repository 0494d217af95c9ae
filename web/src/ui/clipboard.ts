import { toast } from "./toast";

/**
 * Writes to the clipboard, and reports whether the browser allowed it. Pages served over plain HTTP have no
 * clipboard.
 */
export async function writeClipboard(text: string): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false;
  }
}

/** Copies text at the user's request, and shows a toast if that fails. */
export async function copy(text: string): Promise<boolean> {
  const done = await writeClipboard(text);
  if (!done)
    toast({ text: "The browser refused to copy. Allow this site to use the clipboard.", problem: true });
  return done;
}
