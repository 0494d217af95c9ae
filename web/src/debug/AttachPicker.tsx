import { useState } from "preact/hooks";
import { useLoad } from "../api/hooks";
import { printable } from "../files/paths";
import { reveal } from "../page/layout";
import type { DebugProcess } from "../protocol.gen";
import { openDialog } from "../ui/Dialog";
import { asSentence } from "../ui/Message";
import { Picker } from "../ui/Picker";
import { toastError } from "../ui/toast";
import type { DebugApi } from "./api";
import type { Debugging } from "./debugging";

async function processes(api: DebugApi, offset = 0): Promise<DebugProcess[]> {
  const { processes: page, next_offset } = await api("list_processes", { offset });
  return next_offset ? [...page, ...(await processes(api, next_offset))] : page;
}

function attach(debugging: Debugging, pid: number, language?: string): void {
  reveal("debugger");
  debugging.control(() => debugging.api("debug_attach", { pid, language })).catch(toastError);
}

function LanguagePicker({ debugging, pid }: { debugging: Debugging; pid: number }) {
  const [query, setQuery] = useState("");
  const choices = (debugging.services.debug.state.value?.languages ?? [])
    .filter(({ name }) => name.includes(query.toLowerCase()))
    .map(({ name }) => ({ key: name, label: name, run: () => attach(debugging, pid, name) }));
  return (
    <Picker title={`The language of process ${pid}`} query={query} setQuery={setQuery} choices={choices} />
  );
}

function AttachPicker({ debugging }: { debugging: Debugging }) {
  const [query, setQuery] = useState("");
  const { value, error } = useLoad(() => processes(debugging.api));
  const choices = (value ?? [])
    .filter(
      ({ pid, command, program }) =>
        !program && `${pid} ${command}`.toLowerCase().includes(query.toLowerCase()),
    )
    .sort((a, b) => Number(!a.language) - Number(!b.language) || b.pid - a.pid)
    .map(({ pid, command, language, sealed }) => ({
      key: String(pid),
      label: `${pid}  ${printable(command)}`,
      detail: [language, sealed && "needs the sidecar"].filter(Boolean).join(", "),
      run: () =>
        language ? attach(debugging, pid) : openDialog(<LanguagePicker debugging={debugging} pid={pid} />),
    }));
  const busy = !value && !error;
  const none = busy ? "Listing the processes…" : "No process matches.";
  return (
    <Picker title="Attach to a process" query={query} setQuery={setQuery} choices={choices} busy={busy}>
      {error ? asSentence(error.message) : choices.length === 0 && none}
    </Picker>
  );
}

export function askToAttach(debugging: Debugging): void {
  openDialog(<AttachPicker debugging={debugging} />);
}
