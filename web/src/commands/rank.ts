/** Scores a match, where lower is better. It returns undefined if word is not even a subsequence of text. */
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

/** Synonyms for the verbs that start command titles. */
const SYNONYMS: Record<string, string[]> = {
  "go to": ["open", "show"],
  new: ["create", "add"],
  close: ["kill"],
  find: ["search"],
  remove: ["delete"],
  delete: ["remove"],
  "sign out": ["log out"],
};
/** Puts a title's own words ahead of their synonyms. */
const SYNONYM_COST = 0.5;
/** Puts a title that was typed whole ahead of all others. */
const WHOLE_COST = -1;

function titleCost(words: string[], title: string): number {
  if (words.length > 0 && words.join(" ") === title) return WHOLE_COST;
  return words.reduce((sum, word) => sum + (cost(word, title) ?? Infinity), 0);
}

function bestCost(words: string[], title: string): number {
  const reworded = Object.entries(SYNONYMS)
    .filter(([verb]) => `${title} `.startsWith(`${verb} `))
    .flatMap(([verb, others]) => others.map((other) => other + title.slice(verb.length)));
  return Math.min(
    titleCost(words, title),
    ...reworded.map((other) => titleCost(words, other) + SYNONYM_COST),
  );
}

/** Keeps the items whose title has every word of the query, or a synonym, the closest first. */
export function rank<T extends { title: string }>(items: T[], query: string): T[] {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const total = ({ title }: T) => bestCost(words, title.toLowerCase().replace(/…$/, ""));
  return items.filter((item) => total(item) < Infinity).sort((a, b) => total(a) - total(b));
}
