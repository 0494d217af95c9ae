// Makes terminals from the xterm.js that the web app is built with.
import { createRequire } from "node:module";

const require = createRequire(new URL("../../../../../web/package.json", import.meta.url));

function load(name) {
  try {
    return require(name);
  } catch (error) {
    console.error(`cannot load ${name} (${error.code}): run "npm ci" in web/`);
    process.exit(1);
  }
}

const { Terminal } = load("@xterm/headless");
const { Unicode11Addon } = load("@xterm/addon-unicode11");

export function newTerminal(cols, rows) {
  const terminal = new Terminal({ cols, rows, scrollback: 5000, allowProposedApi: true, logLevel: "off" });
  terminal.loadAddon(new Unicode11Addon());
  terminal.unicode.activeVersion = "11";
  return terminal;
}

// Returns the width of every code point.
export function widths() {
  const service = newTerminal(80, 24)._core.unicodeService;
  return Uint8Array.from({ length: 0x110000 }, (_, codePoint) => service.wcwidth(codePoint));
}
