import { KeyRound } from "lucide-preact";
import { Copyable } from "../ui/Copyable";
import { Message } from "../ui/Message";

export function SignedOut({ badLink }: { badLink?: boolean }) {
  return (
    <Message icon={KeyRound} title={badLink ? "This login link no longer works" : "You are signed out"}>
      <p>
        {badLink && "A link works once, and only for a short time. "}
        To sign in, run this where Carrel runs, and open the link that it prints.
      </p>
      <Copyable label="Command" text="carrel token login" />
    </Message>
  );
}
