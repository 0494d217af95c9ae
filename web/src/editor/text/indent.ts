import type { Text } from "@codemirror/state";

const SAMPLE_LINES = 2000;

/**
 * Returns one level of indentation: the file's most common step, or else the convention for its file type.
 */
export function indentOf(path: string, doc: Text): string {
  const steps = new Map<number, number>();
  let [tabs, spaces, before] = [0, 0, 0];
  for (const line of doc.iterLines(1, Math.min(doc.lines, SAMPLE_LINES) + 1)) {
    const width = line.search(/[^ ]/);
    if (line.startsWith("\t")) tabs++;
    // A star in an odd column continues a block comment.
    else if (width >= 0 && !(width % 2 === 1 && line[width] === "*")) {
      const step = width - before;
      if (step >= 2 && step <= 8) steps.set(step, (steps.get(step) ?? 0) + 1);
      if (width > 1) spaces++;
      before = width;
    }
  }
  const [commonest] = [...steps].sort(([a, timesA], [b, timesB]) => timesB - timesA || a - b)[0] ?? [];
  if (tabs > spaces || /(^|\/)(GNU)?makefile$|\.mk$/i.test(path)) return "\t";
  if (commonest) return " ".repeat(commonest);
  if (path.endsWith(".go")) return "\t";
  return " ".repeat(/\.(py|rs|java|cs|php)$/.test(path) ? 4 : 2);
}
