import { KeyRound } from "lucide-preact";
import { Copyable } from "../ui/Copyable";
import { Message } from "../ui/Message";
import type { Why } from "./account";

const REASONS = {
  link: { title: "This login link no longer works", detail: "A link works once, and only for a short time." },
  cookie: {
    title: "This browser did not keep the login",
    detail:
      "Allow cookies for this site. If they are allowed, this browser needs HTTPS: try Chrome or Firefox.",
  },
};

export function SignedOut({ why }: { why?: Why }) {
  const reason = why && REASONS[why];
  return (
    <Message icon={KeyRound} title={reason?.title ?? "You are signed out"}>
      {reason && <p>{reason.detail}</p>}
      <p>To sign in, run this where Carrel runs, and open the link that it prints.</p>
      <Copyable label="Command" text="carrel token login" />
    </Message>
  );
}
