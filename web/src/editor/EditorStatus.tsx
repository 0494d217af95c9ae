import { goToLine } from "./actions";
import type { Editor } from "./editor";

/** The editor's part of the status bar. */
export function EditorStatus({ editor }: { editor: Editor }) {
  const tab = editor.activeFile.value;
  const buffer = tab?.buffer.value;
  if (!tab || !buffer || editor.visible.value !== tab) return null;
  const { line, column, selected, ending, encoding, indent, language } = buffer.describe();
  return (
    <span class="editor-status">
      {tab.saving.value && <span class="delayed">Saving…</span>}
      {buffer.focused.value && !buffer.readOnly.value && (
        <span class="editor-hint">Esc, Tab leaves the editor</span>
      )}
      <button type="button" title="Go to line" onClick={() => goToLine(editor, tab)}>
        Ln {line}, Col {column}
        {selected > 0 && ` (${selected} selected)`}
      </button>
      {Object.entries({
        Indentation: indent,
        "Line endings": ending,
        Encoding: encoding,
        Language: language,
      }).map(([title, text]) => (
        <span key={title} class="wide-only" title={title}>
          {text}
        </span>
      ))}
    </span>
  );
}
