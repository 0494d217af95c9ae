import { Keyboard, LogOut, MonitorSmartphone, Settings } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { signOut } from "../login/account";
import { DeviceDialog } from "../login/DeviceDialog";
import type { Me, Session } from "../protocol.gen";
import { Switcher } from "../session/Switcher";
import { ShortcutsDialog } from "../terminal/ShortcutsDialog";
import { TerminalSettings } from "../terminal/TerminalSettings";
import { openDialog } from "../ui/Dialog";
import { IconButton } from "../ui/IconButton";
import logo from "../ui/logo.svg";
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

export function Header({
  me,
  session,
  children,
}: {
  me?: Me;
  session?: Session;
  children?: ComponentChildren;
}) {
  return (
    <header class="header">
      <img src={logo} alt="" width={20} height={20} />
      <span class={me ? "brand wide-only" : "brand"}>Carrel</span>
      {me && (
        <>
          <Switcher current={session} />
          <span class="grow" />
          {children}
          <IconButton icon={Settings} label="Settings" popovertarget="settings" />
          <Popover id="settings" label="Settings" end>
            <ThemeSetting />
            <TerminalSettings />
            <hr />
            <Item icon={Keyboard} label="Keyboard shortcuts" run={() => openDialog(<ShortcutsDialog />)} />
            <Item
              icon={MonitorSmartphone}
              label="Sign in another device"
              run={() => openDialog(<DeviceDialog session={session?.id} />)}
            />
            <Item icon={LogOut} label="Sign out" run={() => signOut().catch(toastError)} />
            <hr />
            <p class="muted clip">
              {me.user} · Carrel {me.version}
            </p>
          </Popover>
        </>
      )}
    </header>
  );
}
