/** Lower is better. Undefined means that word is not in text, even with gaps. */
function cost(word: string, text: string): number | undefined {
  const at = text.indexOf(word);
  if (at === 0) return 0;
  if (at > 0) return text.includes(` ${word}`) ? 1 : 3;
  const initials = text.split(" ").map((part) => part[0]);
  if (initials.join("").includes(word)) return 2;
  let from = 0;
  for (const char of word) {
    from = text.indexOf(char, from) + 1;
    if (from === 0) return undefined;
  }
  return 10;
}

/** Keeps the items whose title has every word of the query, the closest first. */
export function rank<T extends { title: string }>(items: T[], query: string): T[] {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const total = ({ title }: T) =>
    words.reduce((sum, word) => sum + (cost(word, title.toLowerCase()) ?? Infinity), 0);
  return items.filter((item) => total(item) < Infinity).sort((a, b) => total(a) - total(b));
}
