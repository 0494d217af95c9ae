import { useEffect, useState } from "preact/hooks";
import { type Answer, type Approval, AskDebug, AskGit, AskTool } from "../protocol.gen";
import { toastError } from "../ui/toast";
import { networkApi } from "./api";

/** A new prompt ignores clicks for this long, because they may have been meant for the previous prompt. */
const CLICK_GUARD_MS = 600;

type Choice = [label: string, answer: Answer];

const ONCE: Choice = ["Allow once", { verdict: "allow", scope: "once" }];
const SESSION: Choice = ["For this session", { verdict: "allow", scope: "session" }];
const PROJECT: Choice = ["Always for this project", { verdict: "allow", scope: "project" }];
const DENY: Choice = ["Deny", { verdict: "deny" }];

/** Requests to run code offer fewer scopes. Only the operator can allow them more widely. */
const CODE_CHOICES: Record<string, Choice[]> = {
  [AskTool]: [["Run once", ONCE[1]], DENY],
  [AskDebug]: [ONCE, SESSION, DENY],
};

const DEBUG_ACTIONS: Record<string, string> = {
  launch: "start a program",
  attach: "attach to a process",
  evaluate: "evaluate an expression",
  breakpoint: "set a breakpoint that runs code",
};

/** The subject is "NAME (CLASS): COMMAND" for a tool, and "ACTION: CODE" for the debugger. */
function Command({ approval: { kind, subject } }: { approval: Approval }) {
  const split = subject.indexOf(": ");
  const name = subject.slice(0, split);
  const command = subject.slice(split + 2);
  const lines = command.split("\n").length;
  return (
    <>
      {kind === AskDebug ? "An agent asks the debugger to " : "The sandbox asks to run "}
      <strong>{(kind === AskDebug && DEBUG_ACTIONS[name]) || name}</strong>
      {lines > 5 || command.length > 300 ? `, of ${command.length} characters` : ""}:
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, and must do so by keyboard. */}
      <code class="asked-command" tabIndex={0}>
        {command}
      </code>
      {kind === AskDebug && (
        <span class="muted">Allowing it for the session covers every request of this kind.</span>
      )}
    </>
  );
}

export function ApprovalText({ approval }: { approval: Approval }) {
  const { kind, subject } = approval;
  if (kind === AskTool || kind === AskDebug) return <Command approval={approval} />;
  return (
    <>
      {kind === AskGit ? "Git asks to use your token for " : "The sandbox asks to reach "}
      <strong>{subject}</strong>.
    </>
  );
}

export function ApprovalButtons({ approval }: { approval: Approval }) {
  const [settled, setSettled] = useState<string>();
  useEffect(() => {
    const timer = setTimeout(() => setSettled(approval.id), CLICK_GUARD_MS);
    return () => clearTimeout(timer);
  }, [approval.id]);
  return (CODE_CHOICES[approval.kind] ?? [ONCE, SESSION, PROJECT, DENY]).map(([label, answer]) => (
    <button
      key={label}
      type="button"
      class="plain"
      disabled={settled !== approval.id}
      onMouseDown={(event) => event.preventDefault()}
      onClick={() => networkApi.answer(approval.id, answer).catch(toastError)}
    >
      {label}
    </button>
  ));
}
