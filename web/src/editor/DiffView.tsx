import { WithCodeMirror } from "./WithCodeMirror";

/** A read-only diff, highlighted as the file at path would be, with unchanged stretches folded. */
export function DiffView({ path, before, after }: { path: string; before: string; after: string }) {
  return <WithCodeMirror>{({ Diff }) => <Diff path={path} before={before} after={after} />}</WithCodeMirror>;
}
