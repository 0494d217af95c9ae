import { MaxConsoleText } from "../protocol.gen";
import { attempt } from "./guard";

const MAX_DEPTH = 4;
const MAX_ITEMS = 100;
const MAX_INNER_STRING = 500;
const MAX_CAUSES = 4;

/** Cuts text to a length, and says how much is missing. */
export function clip(text: string, maxLength: number): string {
  if (text.length <= maxLength) return text;
  const kept = text.slice(0, maxLength - 32).replace(/[\ud800-\udbff]$/, "");
  return `${kept}… ${text.length - kept.length} more characters`;
}

/** Reports whether a value is an Error, including an Error from another frame. */
export function isError(value: unknown): value is Error {
  const test = () => value instanceof Error || Object.prototype.toString.call(value) === "[object Error]";
  return attempt(test) ?? false;
}

function headline(error: Error): string {
  return error.message ? `${error.name}: ${error.message}` : String(error.name);
}

/** Returns the stack frames of an error and of its causes, without this script's own frames. */
export function stackOf(error: Error, causes = MAX_CAUSES): string {
  const stack = attempt(() => String(error.stack ?? "")) ?? "";
  // V8 starts with the message, and indents each frame. Other engines give frames alone.
  const start = stack.search(/^ {4}at /m);
  const lines = clip(stack.slice(Math.max(start, 0)), MaxConsoleText)
    .split("\n")
    .filter((line) => (start >= 0 || /@.*:\d+$/.test(line)) && !line.includes("/__carrel/"))
    .map((line) => line.trim());
  const cause = attempt(() => error.cause);
  if (cause !== undefined && causes > 0) {
    lines.push(`Caused by ${inspect(cause)}`);
    if (isError(cause)) lines.push(stackOf(cause, causes - 1));
  }
  return lines.filter(Boolean).join("\n");
}

function showNode(node: Node): string {
  if (!(node instanceof Element)) {
    return node.nodeValue === null ? node.nodeName : `${node.nodeName} ${quote(node.nodeValue)}`;
  }
  const attributes = [...node.attributes].map(({ name, value }) => ` ${name}=${quote(value)}`);
  const inside = node.childElementCount > 0 ? "…" : clip(node.textContent ?? "", MAX_INNER_STRING);
  return `<${node.localName}${attributes.join("")}>${inside}</${node.localName}>`;
}

const quote = (text: string) => JSON.stringify(clip(text, MAX_INNER_STRING));

/**
 * Formats one value. Its work is bounded by an entry's size limit, and it calls none of the app's getters.
 */
class Inspector {
  private budget = MaxConsoleText;
  private readonly within: object[] = [];

  show(value: unknown): string {
    const before = this.budget;
    const text = attempt(() => this.value(value)) ?? "[unreadable]";
    this.budget = before - text.length - ", ".length;
    return text;
  }

  private value(value: unknown): string {
    if (typeof value === "string") return quote(value);
    if (typeof value === "bigint") return `${value}n`;
    if (typeof value === "function") return `ƒ ${value.name}()`;
    if (typeof value !== "object" || value === null) return Object.is(value, -0) ? "-0" : String(value);
    if (isError(value)) return headline(value);
    if (value instanceof Node) return showNode(value);
    if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
    if (value instanceof RegExp || value instanceof URL || value instanceof URLSearchParams)
      return `${value}`;
    if (value === window) return "Window";
    if (this.within.includes(value)) return "[circular]";
    if (this.within.length >= MAX_DEPTH) return Array.isArray(value) ? "[…]" : "{…}";
    this.within.push(value);
    try {
      return this.contents(value);
    } finally {
      this.within.pop();
    }
  }

  private contents(value: object): string {
    const name: string = Object.getPrototypeOf(value)?.constructor?.name ?? "";
    const label = ["", "Object", "Array"].includes(name) ? "" : `${name} `;
    if (value instanceof Map) {
      const pair = ([key, item]: unknown[]) => `${this.show(key)} => ${this.show(item)}`;
      return `${label}{${this.list(value, value.size, pair)}}`;
    }
    if (value instanceof Set) return `${label}{${this.list(value, value.size, (item) => this.show(item))}}`;
    if (isList(value)) {
      const indexes = Array.from({ length: Math.min(value.length, MAX_ITEMS) }, (_, index) => index);
      return `${label}[${this.list(indexes, value.length, (index) => this.property(value, index))}]`;
    }
    const keys = Object.keys(value);
    const field = (key: string) =>
      `${/^[\p{L}\d_$]{1,99}$/u.test(key) ? key : quote(key)}: ${this.property(value, key)}`;
    const fields = this.list(keys, keys.length, field);
    return `${label}{${[...this.builtinFields(value), fields].filter(Boolean).join(", ")}}`;
  }

  /** Returns the distinguishing fields of built-in objects, which have no enumerable keys. */
  private builtinFields(value: object): string[] {
    if (value instanceof Event) return [`type: ${quote(value.type)}`, `target: ${this.show(value.target)}`];
    if (value instanceof Response) return [`status: ${value.status}`, `url: ${quote(value.url)}`];
    if (value instanceof ArrayBuffer) return [`byteLength: ${value.byteLength}`];
    return [];
  }

  private property(owner: object, key: string | number): string {
    const found = Object.getOwnPropertyDescriptor(owner, key);
    if (!found) return "empty";
    return "value" in found ? this.show(found.value) : "[getter]";
  }

  private list<T>(items: Iterable<T>, count: number, show: (item: T) => string): string {
    const shown: string[] = [];
    for (const item of items) {
      if (shown.length === MAX_ITEMS || this.budget <= 0) break;
      shown.push(show(item));
    }
    if (shown.length < count) shown.push(`… ${count - shown.length} more`);
    return shown.join(", ");
  }
}

function isList(value: object): value is ArrayLike<unknown> {
  if (Array.isArray(value) || value instanceof NodeList || value instanceof HTMLCollection) return true;
  return ArrayBuffer.isView(value) && !(value instanceof DataView);
}

/** Formats a value as text. A string is returned unchanged. */
export function inspect(value: unknown): string {
  return typeof value === "string" ? value : new Inspector().show(value);
}

function substitute(specifier: string, value: unknown): string {
  if (specifier === "%c") return "";
  if (!"dif".includes(specifier.charAt(1)) || typeof value === "bigint") return inspect(value);
  if (typeof value !== "string" && typeof value !== "number") return "NaN";
  return String(specifier === "%f" ? Number.parseFloat(`${value}`) : Number.parseInt(`${value}`, 10));
}

/** The arguments of console.log as one text, with the first read as a format if more follow. */
export function format(args: unknown[]): string {
  const rest = args.slice(0, MAX_ITEMS);
  const parts: string[] = [];
  if (typeof args[0] === "string" && args.length > 1) {
    rest.shift();
    const fill = (specifier: string) => {
      if (specifier === "%%") return "%";
      return rest.length > 0 ? substitute(specifier, rest.shift()) : specifier;
    };
    parts.push(args[0].replace(/%[sdifoOc%]/g, fill));
  }
  parts.push(...rest.map(inspect));
  if (args.length > MAX_ITEMS) parts.push(`… ${args.length - MAX_ITEMS} more`);
  return parts.join(" ");
}
