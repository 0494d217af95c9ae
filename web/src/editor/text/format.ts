// CodeMirror treats every line break as one character. This module tracks the file's real line endings and
// BOM beside the text.

import { invertedEffects } from "@codemirror/commands";
import {
  type ChangeDesc,
  type EditorState,
  type Extension,
  MapMode,
  RangeSet,
  RangeValue,
  StateEffect,
  StateField,
  Text,
} from "@codemirror/state";

const BOM = "\ufeff";

/** Marks a line break. The mark is removed when the break is deleted. */
class Ending extends RangeValue {
  override startSide = 1;
  override endSide = 1;
  override point = true;
  override mapMode = MapMode.TrackAfter;

  constructor(
    readonly name: string,
    readonly text: string,
  ) {
    super();
  }
}

const [LF, CRLF, CR] = [new Ending("LF", "\n"), new Ending("CRLF", "\r\n"), new Ending("CR", "\r")];

export interface Format {
  bom: boolean;
  /** The commonest ending, which new lines get. */
  usual: Ending;
  /** The line breaks that differ from the usual ending. */
  exceptions: RangeSet<Ending>;
}

/** Everything that determines a file's bytes. */
export interface Content {
  doc: Text;
  format: Format;
}

function endingOf(lineBreak: string): Ending {
  if (lineBreak === "\n") return LF;
  return lineBreak === "\r" ? CR : CRLF;
}

export function parse(raw: string): Content {
  const bom = raw.startsWith(BOM);
  const body = bom ? raw.slice(1) : raw;
  const lines = body.split(/\r\n?|\n/);
  // A text with no CR has only LF endings, and needs no marks.
  const breaks = body.includes("\r") ? body.match(/\r\n?|\n/g) : null;
  const endings = (breaks ?? []).map(endingOf);
  const count = (kind: Ending) => endings.reduce((sum, ending) => sum + Number(ending === kind), 0);
  const usual = [LF, CRLF, CR].reduce((best, kind) => (count(kind) > count(best) ? kind : best));
  let at = -1;
  const exceptions = endings.flatMap((ending, i) => {
    at += (lines[i]?.length ?? 0) + 1;
    return ending === usual ? [] : [ending.range(at)];
  });
  return { doc: Text.of(lines), format: { bom, usual, exceptions: RangeSet.of(exceptions) } };
}

/** The inverse of parse. */
export function serialize({ doc, format: { bom, usual, exceptions } }: Content): string {
  let raw = bom ? BOM : "";
  let at = 0;
  for (const mark = exceptions.iter(); mark.value; mark.next()) {
    raw += doc.sliceString(at, mark.from, usual.text) + mark.value.text;
    at = mark.from + 1;
  }
  return raw + doc.sliceString(at, doc.length, usual.text);
}

export function same(a: Content, b: Content): boolean {
  return a.doc.eq(b.doc) && (a.format === b.format || serialize(a) === serialize(b));
}

export function endingName({ usual, exceptions }: Format): string {
  return exceptions.size > 0 ? `Mixed (${usual.name})` : usual.name;
}

export function mapFormat(format: Format, changes: ChangeDesc): Format {
  return format.exceptions.size === 0 || changes.empty
    ? format
    : { ...format, exceptions: format.exceptions.map(changes) };
}

export const setFormat = StateEffect.define<Format>({ map: mapFormat });

const field = StateField.define<Format>({
  create: () => parse("").format,
  update: (format, tr) =>
    tr.effects.findLast((effect) => effect.is(setFormat))?.value ?? mapFormat(format, tr.changes),
});

/** Carries a format through edits. Undo brings a deleted line back with the ending that it had. */
export function keepFormat(format: Format): Extension {
  return [
    field.init(() => format),
    invertedEffects.of((tr) => {
      const before = tr.startState.field(field);
      return before === tr.state.field(field) ? [] : [setFormat.of(before)];
    }),
  ];
}

export function contentOf(state: EditorState): Content {
  return { doc: state.doc, format: state.field(field) };
}
