/** Formats a count with its noun, such as "1 file" or "2,000 matches". */
export function count(n: number, one: string, many = `${one}s`): string {
  return `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
}
