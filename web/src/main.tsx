import "./ui/tokens.css";
import "./ui/base.css";
import "./ui/panel.css";
import { render } from "preact";
import { runShortcut } from "./commands/commands";
import { blockUnhandledDrops } from "./files/sources";
import { watchAccount } from "./login/account";
import { App } from "./shell/App";
import { fitAboveKeyboard } from "./shell/viewport";
import { applyTheme } from "./ui/theme";

applyTheme();
fitAboveKeyboard();
blockUnhandledDrops();
watchAccount();
addEventListener("keydown", runShortcut, { capture: true });

const root = document.getElementById("app");
if (root) render(<App />, root);
