import { Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import { useAction } from "../api/hooks";
import { AskGit, type Rule, type Verdict } from "../protocol.gen";
import { IconButton } from "../ui/IconButton";
import { InlineError } from "../ui/Message";
import { networkApi } from "./api";

function scopeOf({ origin, project, session, once }: Rule): string {
  if (origin !== "user") return origin.startsWith("preset") ? origin : "set by the operator";
  if (session) return once ? "once" : "this session";
  return project ? "this project" : "all your projects";
}

export function Rules({ rules, project, changed }: { rules: Rule[]; project: string; changed(): void }) {
  const [subject, setSubject] = useState("");
  const { busy, error, run } = useAction();
  const add = (verdict: Verdict) =>
    run(async () => {
      await networkApi.addRule({ subject, verdict, project });
      setSubject("");
      changed();
    });
  function submit(event: Event) {
    event.preventDefault();
    void add("allow");
  }
  return (
    <section aria-label="Rules">
      <header>
        <h2>Rules</h2>
      </header>
      <form class="row" onSubmit={submit}>
        <input
          class="grow"
          aria-label="Host for a new rule in this project"
          placeholder="example.com or *.example.com"
          autocomplete="off"
          autocapitalize="off"
          spellcheck={false}
          maxLength={300}
          value={subject}
          onInput={(event) => setSubject(event.currentTarget.value)}
        />
        <button type="submit" class="plain" disabled={busy || !subject.trim()}>
          Allow
        </button>
        <button type="button" class="plain" disabled={busy || !subject.trim()} onClick={() => add("deny")}>
          Deny
        </button>
      </form>
      <InlineError error={error} />
      {rules.length === 0 && <p class="muted">With no rules, every host asks you first.</p>}
      <ul>
        {rules.toReversed().map((rule) => (
          <li key={`${rule.id} ${rule.origin} ${rule.subject}`} class="row">
            <span class={`verdict ${rule.verdict}`}>{rule.verdict === "allow" ? "Allow" : "Deny"}</span>
            <code class="grow">{(rule.kind === AskGit ? "git token for " : "") + rule.subject}</code>
            <span class="muted">{scopeOf(rule)}</span>
            {rule.origin === "user" && (
              <IconButton
                icon={Trash2}
                label={`Remove the rule for ${rule.subject}`}
                onClick={() => run(() => networkApi.removeRule(rule.id ?? "").then(changed))}
              />
            )}
          </li>
        ))}
      </ul>
    </section>
  );
}
