import { LanguageDescription } from "@codemirror/language";
import { languages } from "@codemirror/language-data";
import type { Extension, Text } from "@codemirror/state";
import { nameOf } from "../../files/paths";

/** Beyond these, parsing would make typing slow. */
const MAX_PARSED = 4 << 20;
const MAX_PARSED_LINE = 20_000;

/** Names that CodeMirror's own list lacks. */
const BY_NAME: [RegExp, string][] = [
  [/\.(vue|svelte|astro)$/, "HTML"],
  [/\.(jsonc|json5|jsonl|webmanifest|ipynb)$|^\.(babelrc|eslintrc|prettierrc)$/, "JSON"],
  [/\.zsh$|^\.(bashrc|bash_profile|zshrc|profile|envrc)$/, "Shell"],
  [/^\.(env(\..*)?|editorconfig|npmrc|gitconfig)$/, "Properties files"],
  [/^(dockerfile|containerfile)(\.|$)|\.dockerfile$/, "Dockerfile"],
  [/\.mdx$/, "Markdown"],
];

const BY_INTERPRETER: [RegExp, string][] = [
  [/^#!.*\b(ba|z|da|k)?sh\b/, "Shell"],
  [/^#!.*\bpython/, "Python"],
  [/^#!.*\b(node|deno|bun)\b/, "JavaScript"],
  [/^#!.*\bruby\b/, "Ruby"],
  [/^#!.*\bperl\b/, "Perl"],
];

function lookUp(table: [RegExp, string][], text: string): LanguageDescription | undefined {
  const name = table.find(([pattern]) => pattern.test(text))?.[1];
  return languages.find((language) => language.name === name);
}

export function tooLargeToParse(doc: Text): boolean {
  if (doc.length > MAX_PARSED) return true;
  for (const line of doc.iterLines()) if (line.length > MAX_PARSED_LINE) return true;
  return false;
}

export function languageOf(path: string, doc: Text): LanguageDescription | undefined {
  const name = nameOf(path);
  return (
    LanguageDescription.matchFilename(languages, name) ??
    LanguageDescription.matchFilename(languages, name.toLowerCase()) ??
    lookUp(BY_NAME, name.toLowerCase()) ??
    lookUp(BY_INTERPRETER, doc.sliceString(0, 100))
  );
}

/** A language that cannot be fetched leaves the text plain. */
export async function loadLanguage(language?: LanguageDescription): Promise<Extension> {
  return (await language?.load().catch(() => undefined)) ?? [];
}
