import "./ui/tokens.css";
import "./ui/base.css";
import { render } from "preact";
import { watchAccount } from "./login/account";
import { App } from "./shell/App";
import { followKeyboard } from "./shell/viewport";
import { applyTheme } from "./ui/theme";

applyTheme();
followKeyboard();
watchAccount();

const root = document.getElementById("app");
if (root) render(<App />, root);
