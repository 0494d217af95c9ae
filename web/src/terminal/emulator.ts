import "@xterm/xterm/css/xterm.css";
import { Unicode11Addon } from "@xterm/addon-unicode11";
import { type IFunctionIdentifier, type ITheme, Terminal as Xterm } from "@xterm/xterm";
import { ScrollbackLines } from "../protocol.gen";
import { preference } from "../ui/preference";
import { color } from "../ui/theme";

export const FONT_SIZES = [9, 10, 11, 12, 13, 14, 15, 16, 18, 20, 22, 24, 28];
export const fontSize = preference("fontSize", FONT_SIZES, 13);
export const screenReader = preference("screenReader", [false, true], false);

const HUES = ["Black", "Red", "Green", "Yellow", "Blue", "Magenta", "Cyan", "White"];

export function palette(): ITheme {
  const ansi = HUES.flatMap((hue) => {
    const name = hue.toLowerCase();
    return [
      [name, color(`ansi-${name}`)],
      [`bright${hue}`, color(`ansi-bright-${name}`)],
    ];
  });
  return {
    ...Object.fromEntries(ansi),
    foreground: color("text"),
    background: color("canvas"),
    cursor: color("accent"),
    cursorAccent: color("canvas"),
    selectionBackground: color("selection"),
  };
}

/** Device attributes, status reports and mode reports. xterm.js's window reports are off by default. */
const QUERIES: IFunctionIdentifier[] = [
  { final: "c" },
  { prefix: ">", final: "c" },
  { final: "n" },
  { prefix: "?", final: "n" },
  { intermediates: "$", final: "p" },
  { prefix: "?", intermediates: "$", final: "p" },
];
const COLOR_COMMANDS = [4, 10, 11, 12];

/**
 * Ignores terminal queries. The guest answers each query once. If a query reached xterm.js, every viewer
 * would answer it too.
 */
function ignoreQueries({ parser }: Xterm): void {
  for (const query of QUERIES) parser.registerCsiHandler(query, () => true);
  parser.registerDcsHandler({ intermediates: "$", final: "q" }, () => true);
  for (const command of COLOR_COMMANDS)
    parser.registerOscHandler(command, (data) => data.split(";").includes("?"));
}

/** The part of xterm.js's internals that limits the alternate screen's length. */
interface Internals {
  _core: { buffers: { alt: { lines: { maxLength: number } } } };
}

/**
 * The alternate screen has no scrollback. But xterm.js 6.0 does not shorten it when the terminal
 * loses rows while it is unused, so the next full-screen program could scroll into its old rows.
 */
function keepAlternateScreenShort(xterm: Xterm): void {
  xterm.onResize(({ rows }) => {
    (xterm as unknown as Internals)._core.buffers.alt.lines.maxLength = rows;
  });
}

/** The guest's restores assume this scrollback, Unicode 11 widths and the default reflow. */
export function createXterm(): Xterm {
  const xterm = new Xterm({
    allowProposedApi: true,
    scrollback: ScrollbackLines,
    fontFamily: getComputedStyle(document.documentElement).getPropertyValue("--mono"),
    fontSize: fontSize.peek(),
    lineHeight: 1.15,
    macOptionClickForcesSelection: true,
    theme: palette(),
  });
  xterm.loadAddon(new Unicode11Addon());
  xterm.unicode.activeVersion = "11";
  ignoreQueries(xterm);
  keepAlternateScreenShort(xterm);
  return xterm;
}
