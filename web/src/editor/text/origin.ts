// An origin is a number that changes each time the text takes in changes from the disk. Undo restores the
// origin along with the text. That tells a text that lost such a change through undo apart from a text whose
// user deleted the same lines.

import { invertedEffects } from "@codemirror/commands";
import { type EditorState, type Extension, StateEffect, StateField } from "@codemirror/state";
import { setFormat } from "./format";

export const setOrigin = StateEffect.define<number>();

const field = StateField.define<number>({
  create: () => 0,
  update: (origin, tr) => tr.effects.findLast((effect) => effect.is(setOrigin))?.value ?? origin,
});

export const originOf = (state: EditorState) => state.field(field);

/** Every history step records its origin, because the origin can also change between steps. */
export const keepOrigin: Extension = [
  field,
  invertedEffects.of((tr) =>
    tr.docChanged || tr.effects.some((effect) => effect.is(setOrigin) || effect.is(setFormat))
      ? [setOrigin.of(originOf(tr.startState))]
      : [],
  ),
];
