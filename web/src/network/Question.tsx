import { useEffect, useState } from "preact/hooks";
import { type Answer, type Approval, AskGit, AskTool } from "../protocol.gen";
import { toastError } from "../ui/toast";
import { networkApi } from "./api";

/** A question that has just appeared takes no click, which may have been meant for what was there before. */
const SETTLE_MS = 600;

const ANSWERS: [string, Answer][] = [
  ["Allow once", { verdict: "allow", scope: "once" }],
  ["For this session", { verdict: "allow", scope: "session" }],
  ["Always for this project", { verdict: "allow", scope: "project" }],
  ["Deny", { verdict: "deny" }],
];

/** Anything wider than one call takes a rule in the operator's policy. */
const TOOL_ANSWERS: [string, Answer][] = [
  ["Run once", { verdict: "allow", scope: "once" }],
  ["Deny", { verdict: "deny" }],
];

/** The subject is "NAME (CLASS): COMMAND". */
function Command({ subject }: { subject: string }) {
  const split = subject.indexOf(": ");
  const command = subject.slice(split + 2);
  const lines = command.split("\n").length;
  return (
    <>
      The sandbox asks to run <strong>{subject.slice(0, split)}</strong>
      {lines > 5 || command.length > 300 ? `, of ${command.length} characters` : ""}:
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, and must do so by keyboard. */}
      <code class="asked-command" tabIndex={0}>
        {command}
      </code>
    </>
  );
}

export function Wish({ approval: { kind, subject } }: { approval: Approval }) {
  if (kind === AskTool) return <Command subject={subject} />;
  return (
    <>
      {kind === AskGit ? "Git asks to use your token for " : "The sandbox asks to reach "}
      <strong>{subject}</strong>.
    </>
  );
}

export function Answers({ approval }: { approval: Approval }) {
  const [settled, setSettled] = useState<string>();
  useEffect(() => {
    const timer = setTimeout(() => setSettled(approval.id), SETTLE_MS);
    return () => clearTimeout(timer);
  }, [approval.id]);
  return (approval.kind === AskTool ? TOOL_ANSWERS : ANSWERS).map(([label, answer]) => (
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
