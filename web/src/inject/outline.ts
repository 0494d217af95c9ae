// A page's visible text and structure as lines, for an agent that cannot see it.

import { MaxOutline } from "../protocol.gen";
import { clip } from "./inspect";

const MAX_NODES = 200_000;
const MAX_DEPTH = 400;
const MAX_NAME = 300;
const MAX_LINE = 2000;

/** The roles of elements that contain other lines. */
const GROUPS: Record<string, string> = {
  nav: "navigation",
  main: "main",
  header: "header",
  footer: "footer",
  aside: "aside",
  article: "article",
  form: "form",
  dialog: "dialog",
  ul: "list",
  ol: "list",
  li: "item",
  table: "table",
  tr: "row",
  fieldset: "group",
};
const OPAQUE = ["img", "svg", "canvas", "video", "audio", "iframe"];
const INVISIBLE = ["script", "style", "template", "noscript", "head"];
const NO_ROLE = ["none", "presentation", "generic"];
const STATES = ["checked", "selected", "expanded", "pressed", "invalid", "disabled", "busy"];
const SECRET = /password|one-time-code|cc-/;

const tidy = (text: string) => text.replace(/\s+/g, " ").trim();
const quote = (text: string) => JSON.stringify(clip(tidy(text), MAX_NAME));

function childrenOf(element: Element): Iterable<Node> {
  if (element instanceof HTMLSlotElement) return element.assignedNodes({ flatten: true });
  if (element instanceof HTMLDetailsElement && !element.open)
    return element.querySelectorAll(":scope > summary");
  return (element.shadowRoot ?? element).childNodes;
}

function stateOf(element: Element): string {
  const native: Record<string, boolean> = {
    checked: element.matches("input:checked"),
    disabled: element.matches(":disabled"),
  };
  return STATES.filter((state) => native[state] || element.getAttribute(`aria-${state}`) === "true")
    .map((state) => ` [${state}]`)
    .join("");
}

type Field = HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement;

function describeField(field: Field): string {
  const label = field.labels?.[0]?.firstChild?.textContent?.trim() || field.labels?.[0]?.textContent;
  const name = field.ariaLabel ?? label ?? field.getAttribute("placeholder") ?? field.name;
  let value = field instanceof HTMLSelectElement ? (field.selectedOptions[0]?.text ?? "") : field.value;
  if (value && SECRET.test(`${field.type} ${field.autocomplete}`)) value = "(hidden)";
  const kind = field instanceof HTMLInputElement ? `input ${field.type}` : field.localName;
  const shown = field.type === "checkbox" || field.type === "radio" ? "" : ` = ${quote(value)}`;
  return `${kind} ${quote(name)}${shown}`;
}

class Outline {
  readonly lines: string[] = [];
  private text = "";
  private size = 0;

  constructor(private readonly budget = { nodes: MAX_NODES }) {}

  get full(): boolean {
    return this.size > MaxOutline || this.budget.nodes <= 0;
  }

  flush(indent: string): void {
    const text = tidy(this.text);
    this.text = "";
    for (let at = 0; at < text.length; at += MAX_LINE)
      this.add(indent, `text ${JSON.stringify(text.slice(at, at + MAX_LINE))}`);
  }

  visitChildren(element: Element, indent: string, depth: number, visible: boolean): void {
    for (const child of childrenOf(element)) {
      if (this.full) return;
      this.budget.nodes--;
      if (child instanceof Text && visible) this.text += child.data;
      else if (child instanceof Element && depth < MAX_DEPTH) this.visit(child, indent, depth + 1);
    }
  }

  private add(indent: string, line: string): void {
    this.lines.push(indent + line);
    this.size += indent.length + line.length + 1;
  }

  private visit(element: Element, indent: string, depth: number): void {
    const { display, visibility } = getComputedStyle(element);
    if (display === "none" || INVISIBLE.includes(element.localName)) return;
    const visible = visibility !== "hidden" && visibility !== "collapse";
    const line = visible ? this.describe(element) : undefined;
    const isBlock = line !== undefined || element.localName === "br" || !/^(inline|contents)/.test(display);
    if (isBlock) this.flush(indent);
    if (line === undefined) {
      this.visitChildren(element, indent, depth, visible);
      if (isBlock) this.flush(indent);
      return;
    }
    const inner = new Outline(this.budget);
    if (!OPAQUE.includes(element.localName) && !element.matches("input, textarea, select"))
      inner.visitChildren(element, "", depth, true);
    inner.flush("");
    const [only = "", ...others] = inner.lines;
    // An element that holds only text takes one line.
    const brief = others.length === 0 && only.startsWith("text ");
    const href = element.localName === "a" ? ` -> ${quote(element.getAttribute("href") ?? "")}` : "";
    if (line) this.add(indent, `${line}${brief ? only.slice(4) : ""}${stateOf(element)}${href}`);
    for (const within of brief ? [] : inner.lines) this.add(`${indent}  `, within);
  }

  /** Returns the start of the element's line: undefined if it has no role, and "" if it should be omitted. */
  private describe(element: Element): string | undefined {
    const tag = element.localName;
    if (element.matches("input, textarea, select")) return describeField(element as Field);
    const label = element.ariaLabel ?? element.getAttribute("alt") ?? "";
    const name = label && ` ${quote(label)}`;
    if (OPAQUE.includes(tag)) return tag === "svg" && !name ? "" : tag + name;
    const given = /^[a-z]{1,20}\b/.exec(element.role ?? "")?.[0];
    const role =
      (given && !NO_ROLE.includes(given) ? given : undefined) ??
      (/^h[1-6]$/.test(tag) ? `heading ${tag[1]}` : undefined) ??
      (element.matches("a[href]") ? "link" : undefined) ??
      (tag === "button" || tag === "summary" ? "button" : undefined) ??
      (Object.hasOwn(GROUPS, tag) ? GROUPS[tag] : undefined);
    return role && role + name;
  }
}

export function outline(): string {
  const found = new Outline();
  found.visitChildren(document.documentElement, "", 0, true);
  found.flush("");
  const text = found.lines.join("\n");
  if (!found.full && text.length <= MaxOutline) return text;
  const note = "\n(The page has more than can be read.)";
  return text.slice(0, MaxOutline - note.length) + note;
}
