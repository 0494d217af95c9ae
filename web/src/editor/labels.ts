import { nameOf, parentOf, printable } from "../files/paths";

/**
 * Returns a tab label for each path. Files with the same name get as many parent folders as are needed to
 * tell them apart.
 */
export function labels(paths: string[]): string[] {
  const tail = (path: string, depth: number) => parentOf(path).split("/").slice(-depth).join("/");
  return paths.map((path, i) => {
    const sameNamed = paths.filter((other) => other !== path && nameOf(other) === nameOf(path));
    let depth = 1;
    while (depth < path.length && sameNamed.some((rival) => tail(rival, depth) === tail(path, depth)))
      depth++;
    const folder = sameNamed.length > 0 ? ` · ${tail(path, depth) || "/"}` : "";
    return printable(nameOf(path) + folder) + (paths.indexOf(path) < i ? " (recovered)" : "");
  });
}
