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

export const absolute = (path: string) => `/workspace/${path}`;

/** Whether what a user typed can only be a folder, as "a/" and ".." can. */
export const namesFolder = (typed: string) => /(^|\/)\.{0,2}$/.test(typed.trim());

const MAX_NAME = 255;

/**
 * The path that a user means by what they typed in a folder. A leading slash, or /workspace/, starts from
 * the project instead. It throws if there can be no such path.
 */
export function resolve(folder: string, typed: string): string {
  const text = typed.trim().replace(/^\/workspace(\/|$)/, "/");
  const names = text.startsWith("/") || !folder ? [] : folder.split("/");
  for (const name of text.split("/")) {
    if (name === "" || name === ".") continue;
    if (name === "..") {
      if (names.pop() === undefined) throw new Error("“..” leads out of the project.");
    } else if (new TextEncoder().encode(name).length > MAX_NAME) {
      throw new Error(`A name can be at most ${MAX_NAME} bytes long.`);
    } else names.push(name);
  }
  return names.join("/");
}
