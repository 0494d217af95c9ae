import "./shell.css";
import { useEffect } from "preact/hooks";
import { ActivityPage } from "../activity/ActivityPage";
import { watchAlerts } from "../activity/alerts";
import { followAllSessions } from "../agent/notify";
import { account, checkAccount } from "../login/account";
import { SignedOut } from "../login/SignedOut";
import { atActivity, routed } from "../page/route";
import { Home } from "../session/Home";
import { closeDialog, Dialogs } from "../ui/Dialog";
import { Failure, Loading } from "../ui/Message";
import { Toasts } from "../ui/toast";
import { Header } from "./Header";
import { Workbench } from "./Workbench";

function Page() {
  const now = account.value;
  const id = routed.value;
  if (now.kind === "in" && id) return <Workbench key={id} id={id} me={now.me} />;
  return (
    <>
      <Header me={now.kind === "in" ? now.me : undefined} />
      <main>
        <h1 class="unseen">Carrel</h1>
        {now.kind === "in" && (atActivity.value ? <ActivityPage me={now.me} /> : <Home me={now.me} />)}
        {now.kind === "out" && <SignedOut why={now.why} />}
        {now.kind === "loading" && <Loading title="Signing in…" />}
        {now.kind === "failed" && (
          <Failure title="Cannot reach Carrel" error={now.error} retry={checkAccount} />
        )}
      </main>
    </>
  );
}

export function App() {
  const user = account.value.kind === "in" ? account.value.me.user : undefined;
  useEffect(() => (user ? watchAlerts(user) : closeDialog()), [user]);
  useEffect(() => (user ? followAllSessions() : undefined), [user]);
  return (
    <>
      <Page />
      <Dialogs />
      <Toasts />
    </>
  );
}
