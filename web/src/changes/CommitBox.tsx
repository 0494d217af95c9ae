import { LoaderCircle, X } from "lucide-preact";
import { showKeys } from "../commands/commands";
import { MaxCommitMessage } from "../protocol.gen";
import { IconButton } from "../ui/IconButton";
import { InlineError } from "../ui/Message";
import type { Commit } from "./commit";

export function CommitBox({ commit }: { commit: Commit }) {
  const running = commit.running.value;
  const { problem, output } = commit.outcome.value;
  const label = commit.stagesAll ? "Stage all and commit" : "Commit";
  function dismiss() {
    commit.outcome.value = {};
  }
  return (
    <div class="commit">
      <textarea
        aria-label="Commit message"
        placeholder="Commit message"
        rows={2}
        maxLength={MaxCommitMessage}
        value={commit.message}
        onInput={(event) => {
          commit.message = event.currentTarget.value;
          if (!output) dismiss();
        }}
      />
      <button
        type="button"
        class="primary"
        title={showKeys("Mod+Enter")}
        aria-disabled={running}
        // A quick commit can end between the two clicks of a double click.
        onClick={({ detail }) => detail < 2 && commit.run()}
      >
        {running && <LoaderCircle class="spin" />}
        {running ? "Committing…" : label}
      </button>
      {running && (
        <button type="button" class="plain" title="End git and its hooks" onClick={() => commit.stop()}>
          Stop
        </button>
      )}
      <InlineError error={problem} />
      {output && (
        <div class="commit-output">
          {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls. */}
          <pre role="log" aria-label="Output of the commit" tabIndex={0}>
            {output}
          </pre>
          <IconButton icon={X} label="Dismiss the output" onClick={dismiss} />
        </div>
      )}
    </div>
  );
}
