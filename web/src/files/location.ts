export interface FileLocation {
  path: string;
  /** Lines count from 1 and columns from 0. */
  at?: { line: number; column: number };
}

/** Reads "path", "path:line" or "path:line:column", as compilers and stack traces print them. */
export function parseLocation(text: string): FileLocation {
  const [, path = "", line, column] = /^(.*?)(?::(\d{1,9})(?::(\d{1,9}))?)?:?$/s.exec(text.trim()) ?? [];
  return {
    path: path.replace(/^(\/workspace\/|\.?\/)/, ""),
    at: line ? { line: Math.max(Number(line), 1), column: Math.max(Number(column ?? 1) - 1, 0) } : undefined,
  };
}
