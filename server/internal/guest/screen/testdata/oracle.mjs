// Answers each line of JSON on standard input with one on standard output.
// A request is {cols, rows, steps}, where a step is {data} in base64 or a new
// {cols, rows}. The answer describes a fresh xterm.js after those steps.
// The request {} asks for the width of every code point instead.
import { createInterface } from "node:readline";
import { newTerminal, widths } from "./xterm.mjs";

const FLAGS = [
  "Bold",
  "Dim",
  "Italic",
  "Blink",
  "Inverse",
  "Invisible",
  "Strikethrough",
  "Overline",
  "Protected",
];

const background = (a) => `bg${a.getBgColorMode() >> 24}:${a.getBgColor()}`;

function describeAttributes(a, links) {
  const parts = [`fg${a.getFgColorMode() >> 24}:${a.getFgColor()}`, background(a)];
  parts.push(...FLAGS.filter((flag) => a[`is${flag}`]()));
  const link = a.hasExtendedAttrs() && links.get(a.extended.urlId);
  if (link) {
    parts.push(`link:${link}:${a.getUnderlineStyle()}`);
  } else if (a.isUnderline()) {
    parts.push(`underline:${(a.hasExtendedAttrs() && a.extended.underlineStyle) || 1}`);
  }
  if (a.isUnderline() && a.hasExtendedAttrs() && !a.isUnderlineColorDefault()) {
    parts.push(`color${a.getUnderlineColorMode() >> 24}:${a.getUnderlineColor()}`);
  }
  return parts.join(" ");
}

// A cell with no text counts for its background alone, and so does half of a
// wide character.
function describeLine(line, cols, cell, links) {
  let text = line.isWrapped ? "+" : "|";
  let current = "";
  let raw = "";
  for (let x = 0; x < cols; x++) {
    line.loadCell(x, cell);
    const wide = cell.getWidth() === 2;
    const whole = !wide || (x + 1 < cols && line.getWidth(x + 1) === 0 && !line.hasContent(x + 1));
    const chars = whole ? cell.getChars() : "";
    const key = `${chars === ""} ${cell.fg} ${cell.bg}`;
    if (key !== raw || cell.hasExtendedAttrs()) {
      const look = chars ? describeAttributes(cell, links) : background(cell);
      text += look === current ? "" : `{${look}}`;
      [current, raw] = [look, key];
    }
    text +=
      chars.length === 1 && cell.getWidth() === 1 ? chars : chars ? `[${chars}${cell.getWidth()}]` : "_";
    x += wide && whole ? 1 : 0;
  }
  return text;
}

const describeCharset = (set) => Object.values(set ?? {}).join("");

function describeBuffer(name, buffer, { cols, rows }, links) {
  const savedLine = Math.min(buffer.savedY, buffer.ybase + rows - 1);
  const state = [
    `${name} saved ${Math.min(buffer.savedX, cols - 1)},${savedLine} ${describeCharset(buffer.savedCharset)}`,
    `${name} saved pen ${describeAttributes(buffer.savedCurAttrData, links)}`,
  ];
  if (buffer.lines.length > 0) {
    const tabs = Object.keys(buffer.tabs).filter((x) => x < cols);
    state.push(
      `${name} row ${buffer.y} base ${buffer.ybase} region ${buffer.scrollTop}-${buffer.scrollBottom}`,
    );
    state.push(`${name} tabs ${tabs}`);
  }
  const cell = buffer.getNullCell().constructor.fromCharData([0, "", 1, 0]);
  for (let y = 0; y < buffer.lines.length; y++) {
    state.push(`${name} ${y} ${describeLine(buffer.lines.get(y), cols, cell, links)}`);
  }
  return state;
}

function describe(terminal, links, colors) {
  const {
    _inputHandler: input,
    _charsetService: sets,
    coreService,
    coreMouseService,
    buffers,
  } = terminal._core;
  return [
    `buffer ${terminal.buffer.active.type} column ${buffers.active.x} hidden ${coreService.isCursorHidden}`,
    `modes ${JSON.stringify([coreService.modes, coreService.decPrivateModes])}`,
    `newline ${terminal.options.convertEol} blink ${terminal.options.cursorBlink}`,
    `mouse ${coreMouseService.activeProtocol} ${coreMouseService.activeEncoding}`,
    `pen ${describeAttributes(input.getAttrData(), links)}`,
    `charset ${describeCharset(sets.charset)} of ${sets.glevel} in ${[0, 1, 2, 3].map((g) => describeCharset(sets._charsets[g]))}`,
    `title ${input._windowTitle}`,
    `colors ${[...colors].sort().join(" ")}`,
    ...describeBuffer("normal", buffers.normal, terminal, links),
    ...describeBuffer("alt", buffers.alt, terminal, links),
  ];
}

// A resize leaves two things in the alternate buffer that no output can put
// there: cells beyond the right edge, and room for scrollback.
function resize(terminal, cols, rows) {
  terminal.resize(cols, rows);
  const { alt } = terminal._core.buffers;
  alt.lines.maxLength = rows;
  for (let y = 0; y < alt.lines.length; y++) {
    alt.lines.get(y).resize(cols, alt.getNullCell());
  }
}

function run({ cols, rows, steps }) {
  const terminal = newTerminal(cols, rows);
  const { _inputHandler: input, _oscLinkService: linkService } = terminal._core;
  const result = { replies: "", bells: 0, clipboard: [] };
  terminal.onData((data) => {
    result.replies += data;
  });
  terminal.onBell(() => result.bells++);
  terminal.parser.registerOscHandler(52, (data) => result.clipboard.push(data) > 0);

  const links = new Map();
  const register = linkService.registerLink.bind(linkService);
  linkService.registerLink = (data) => {
    const id = register(data);
    links.set(id, `${data.id ?? ""};${data.uri}`);
    return id;
  };

  // Only the browser's terminal keeps and reports colours, so stand in for it.
  const [REPORT, SET] = [0, 1];
  const colors = new Map();
  input.onColor((requests) => {
    for (const { type, index, color } of requests) {
      if (type === REPORT) {
        result.replies += "<color>";
      } else if (type === SET) {
        colors.set(index, color);
      } else {
        for (const slot of index === undefined ? Array(256).keys() : [index]) {
          colors.delete(slot);
        }
      }
    }
  });

  try {
    for (const step of steps ?? []) {
      if (step.cols) {
        resize(terminal, step.cols, step.rows);
      } else {
        input.parse(Buffer.from(step.data ?? "", "base64"));
      }
    }
    result.state = describe(terminal, links, colors);
  } catch (error) {
    result.error = error.stack;
  }
  terminal.dispose();
  return result;
}

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  console.log(
    JSON.stringify(request.cols ? run(request) : { widths: Buffer.from(widths()).toString("base64") }),
  );
}
