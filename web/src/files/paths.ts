// Paths are relative to /workspace, and "" is the project itself.

export const parentOf = (path: string) => path.slice(0, Math.max(path.lastIndexOf("/"), 0));
export const nameOf = (path: string) => path.slice(path.lastIndexOf("/") + 1);
export const join = (folder: string, name: string) => (folder ? `${folder}/${name}` : name);

/** Whether path is folder, or lies in it. */
export const within = (folder: string, path: string) =>
  folder === "" || path === folder || path.startsWith(`${folder}/`);

/** Makes a name safe to display, by replacing control and bidirectional characters with visible symbols. */
export function printable(name: string): string {
  return name.replace(/[\p{Cc}\p{Bidi_Control}\u{10FF80}-\u{10FFFF}]/gu, (char) => {
    const code = char.codePointAt(0) ?? 0;
    return code < 0x20 ? String.fromCodePoint(0x2400 + code) : "\ufffd";
  });
}

export const absolute = (path: string) => `/workspace/${path}`;

/** Reports whether typed text can only name a folder, like "a/" and "..". */
export const namesFolder = (typed: string) => /(^|\/)\.{0,2}$/.test(typed.trim());

const MAX_NAME = 255;

/**
 * Resolves typed text against a folder. A leading slash, or /workspace/, starts from the project's root
 * instead. It throws if the path is invalid.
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
