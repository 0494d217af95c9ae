import { goToNextChunk, goToPreviousChunk } from "@codemirror/merge";
import type { EditorView } from "@codemirror/view";
import { ArrowDown, ArrowUp } from "lucide-preact";
import { IconButton } from "../../ui/IconButton";

/** Buttons that move through the differences that a view shows. */
export function DiffNavigation({ view }: { view?: EditorView }) {
  return (
    <>
      <IconButton
        icon={ArrowUp}
        label="Previous difference"
        onClick={() => view && goToPreviousChunk(view)}
      />
      <IconButton icon={ArrowDown} label="Next difference" onClick={() => view && goToNextChunk(view)} />
    </>
  );
}
