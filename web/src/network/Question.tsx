import { useEffect, useState } from "preact/hooks";
import { type Answer, type Approval, AskGit } from "../protocol.gen";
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

export function Wish({ approval: { kind, subject } }: { approval: Approval }) {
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
  return ANSWERS.map(([label, answer]) => (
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
