import "./ui/tokens.css";
import "./ui/base.css";
import "./ui/panel.css";
import { render } from "preact";
import { runShortcut } from "./commands/commands";
import { refuseStrayDrops } from "./files/sources";
import { watchAccount } from "./login/account";
import { App } from "./shell/App";
import { followKeyboard } from "./shell/viewport";
import { applyTheme } from "./ui/theme";

applyTheme();
followKeyboard();
refuseStrayDrops();
watchAccount();
addEventListener("keydown", runShortcut, { capture: true });

const root = document.getElementById("app");
if (root) render(<App />, root);
