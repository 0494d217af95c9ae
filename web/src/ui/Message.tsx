import "./parts.css";
import { LoaderCircle, type LucideIcon, TriangleAlert } from "lucide-preact";
import type { ComponentChildren } from "preact";

interface Props {
  icon: LucideIcon;
  title: string;
  children?: ComponentChildren;
}

/** An empty or error state that fills a panel and says what to do next. */
export function Message({ icon: Icon, title, children }: Props) {
  return (
    <div class="message" role="status">
      <Icon />
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Loading({ title }: { title: string }) {
  return (
    <div class="message delayed" role="status">
      <LoaderCircle class="spin" />
      <p>{title}</p>
    </div>
  );
}

export function Failure({
  title,
  error,
  retry,
}: {
  title: string;
  error: { message: string };
  retry(): void;
}) {
  return (
    <Message icon={TriangleAlert} title={title}>
      <p>{asSentence(error.message)}</p>
      <button type="button" class="primary" onClick={retry}>
        Try again
      </button>
    </Message>
  );
}

/** An error beside the control that caused it. */
export function InlineError({ error }: { error?: { message: string } }) {
  if (!error) return null;
  return (
    <p class="problem" role="alert">
      {asSentence(error.message)}
    </p>
  );
}

/**
 * Capitalizes a message and adds a full stop. The server words its messages for a command line, without
 * either.
 */
export function asSentence(text: string): string {
  const capital = text.replace(/^[a-z](?=[a-z]*[ ,])/, (first) => first.toUpperCase());
  return /[.!?]$/.test(capital) ? capital : `${capital}.`;
}
