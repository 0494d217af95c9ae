import { EditorView } from "@codemirror/view";
import { batch } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";

import { attach } from "./attach";
import type { Buffer } from "./buffer";

interface Props {
  /** Is notified when the cursor or the scroll position changes. */
  editor: { scheduleStore(): void };
  buffer: Buffer;
}

export function TextView({ editor, buffer }: Props) {
  const host = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const { viewPosition } = buffer.file;
    const state = buffer.state.peek();
    const top = Math.min(viewPosition.top, state.doc.length);
    const view = new EditorView({
      parent: host.current ?? undefined,
      state,
      scrollTo: top > 0 ? EditorView.scrollIntoView(top, { y: "start", yMargin: 0 }) : undefined,
      dispatchTransactions: (transactions) => {
        // The buffer must see the view's old state, and its effects must run only after the view is updated.
        batch(() => {
          for (const tr of transactions) buffer.changed(tr);
          view.update(transactions);
        });
        editor.scheduleStore();
      },
    });
    view.scrollDOM.addEventListener("scroll", () => {
      const box = view.scrollDOM.getBoundingClientRect();
      if (box.height === 0) return;
      viewPosition.top = view.lineBlockAtHeight(box.top - view.documentTop + view.defaultLineHeight / 2).from;
      editor.scheduleStore();
    });
    const detach = attach(buffer, view);
    return () => {
      detach();
      view.destroy();
    };
  }, [editor, buffer]);
  return <div ref={host} class="code" />;
}
