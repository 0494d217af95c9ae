import { keysFor } from "./shortcuts";
import type { Terminals } from "./terminals";

/** The terminal's part of the status bar. */
export function TerminalStatus({ terminals }: { terminals: Terminals }) {
  const view = terminals.active.value?.view;
  const size = view?.stream.size.value;
  if (!view || !size) return null;
  return (
    <>
      {view.sizer.sizedElsewhere.value && (
        <button
          type="button"
          title="Another window set this terminal's size"
          onClick={() => {
            view.sizer.measureAndClaim();
            view.xterm.focus();
          }}
        >
          Fit to this window
        </button>
      )}
      <span class="roomy-only">{keysFor("leave")} leaves the terminal</span>
      <span class="wide-only" title="The terminal's columns and rows">
        {size.cols}×{size.rows}
      </span>
    </>
  );
}
