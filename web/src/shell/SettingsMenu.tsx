import {
  Bell,
  BellOff,
  Keyboard,
  KeyRound,
  LogOut,
  MonitorSmartphone,
  ScrollText,
  Settings,
} from "lucide-preact";
import { notifying, setNotifying } from "../agent/notify";
import { useCommands } from "../commands/commands";
import { ShortcutsDialog } from "../commands/ShortcutsDialog";
import { AccountDialog } from "../login/AccountDialog";
import { signOut } from "../login/account";
import { DeviceDialog } from "../login/DeviceDialog";
import { showActivity } from "../page/route";
import type { Me, Session } from "../protocol.gen";
import { TerminalSettings } from "../terminal/TerminalSettings";
import { openDialog } from "../ui/Dialog";
import { IconButton } from "../ui/IconButton";
import { Item, Popover } from "../ui/Popover";
import { THEMES, theme } from "../ui/theme";
import { toastError } from "../ui/toast";

function ThemeSetting() {
  return (
    <fieldset class="item" aria-label="Theme">
      <span class="grow">Theme</span>
      {THEMES.map((name) => (
        <button
          key={name}
          type="button"
          class="theme-choice"
          aria-pressed={theme.value === name}
          onClick={() => {
            theme.value = name;
          }}
        >
          {name}
        </button>
      ))}
    </fieldset>
  );
}

export function SettingsMenu({ me, session }: { me: Me; session?: Session }) {
  const actions = [
    { icon: Keyboard, title: "Keyboard shortcuts", run: () => openDialog(<ShortcutsDialog />) },
    notifying.value
      ? { icon: BellOff, title: "Stop notifications", run: () => void setNotifying(false) }
      : { icon: Bell, title: "Notify me when I am needed", run: () => void setNotifying(true) },
    { icon: ScrollText, title: "Activity", run: showActivity },
    { icon: KeyRound, title: "Logins and tokens", run: () => openDialog(<AccountDialog />) },
    {
      icon: MonitorSmartphone,
      title: "Sign in another device",
      run: () => openDialog(<DeviceDialog session={session?.id} />),
    },
    { icon: LogOut, title: "Sign out", run: () => signOut().catch(toastError) },
  ];
  useCommands(() => [
    ...actions,
    ...THEMES.map((name) => ({
      title: `Use the ${name} theme`,
      disabled: theme.value === name,
      run() {
        theme.value = name;
      },
    })),
  ]);
  return (
    <>
      <IconButton icon={Settings} label="Settings" popovertarget="settings" />
      <Popover id="settings" label="Settings" alignEnd>
        <ThemeSetting />
        <TerminalSettings />
        <hr />
        {actions.map(({ icon, title, run }) => (
          <Item key={title} icon={icon} label={title} run={run} />
        ))}
        <hr />
        <p class="muted clip">
          {me.user} · Carrel {me.version}
        </p>
      </Popover>
    </>
  );
}
