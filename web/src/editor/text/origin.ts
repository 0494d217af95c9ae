// A text gets a new origin, a number, each time that it takes in changes from the disk. Undo takes that back
// with the text, so a text that has lost such a change is told from one whose user deleted those lines.

import { invertedEffects } from "@codemirror/commands";
import { type EditorState, type Extension, StateEffect, StateField } from "@codemirror/state";
import { setFormat } from "./format";

export const setOrigin = StateEffect.define<number>();

const field = StateField.define<number>({
  create: () => 0,
  update: (origin, tr) => tr.effects.findLast((effect) => effect.is(setOrigin))?.value ?? origin,
});

export const originOf = (state: EditorState) => state.field(field);

/** Every step of the history records its origin, since that can also advance between steps. */
export const keepOrigin: Extension = [
  field,
  invertedEffects.of((tr) =>
    tr.docChanged || tr.effects.some((effect) => effect.is(setOrigin) || effect.is(setFormat))
      ? [setOrigin.of(originOf(tr.startState))]
      : [],
  ),
];
