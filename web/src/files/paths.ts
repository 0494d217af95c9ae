// Paths are relative to /workspace, and "" is the project itself.

export const parentOf = (path: string) => path.slice(0, Math.max(path.lastIndexOf("/"), 0));
export const nameOf = (path: string) => path.slice(path.lastIndexOf("/") + 1);
export const join = (folder: string, name: string) => (folder ? `${folder}/${name}` : name);

/** Whether path is folder, or lies in it. */
export const within = (folder: string, path: string) =>
  folder === "" || path === folder || path.startsWith(`${folder}/`);

/** A name as it is shown: what would be invisible, or reorder the rest, becomes a mark. */
export function shown(name: string): string {
  return name.replace(/[\p{Cc}\p{Bidi_Control}\u{10FF80}-\u{10FFFF}]/gu, (char) => {
    const code = char.codePointAt(0) ?? 0;
    return code < 0x20 ? String.fromCodePoint(0x2400 + code) : "\ufffd";
  });
}
