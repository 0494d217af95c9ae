import type { ConsoleLevel } from "../protocol.gen";
import { attempt, intercept } from "./guard";
import { format, inspect, isError, stackOf } from "./inspect";
import type { Report } from "./report";

const PLAIN = {
  debug: "debug",
  log: "info",
  info: "info",
  dirxml: "info",
  warn: "warn",
  error: "error",
} as const;
const MAX_INDENT = 8;

/**
 * Reports each console call, and still passes it to the real console. A page's console.clear() does not clear
 * the reports.
 */
export function captureConsole(report: Report): void {
  const counts = new Map<string, number>();
  const timers = new Map<string, number>();
  let depth = 0;

  const on = (name: keyof Console, handler: (args: unknown[]) => void) =>
    intercept(console, name, (call, args) => {
      attempt(() => handler(args));
      return call(args);
    });
  const log = (
    level: ConsoleLevel,
    args: unknown[],
    prefix = "",
    traced = level === "error" || level === "warn",
  ) =>
    report(level, "console", () => {
      const source = args.find(isError) ?? (traced ? new Error() : undefined);
      const indent = "  ".repeat(Math.min(depth, MAX_INDENT));
      return {
        text: indent + [prefix, format(args)].filter(Boolean).join(": "),
        stack: source && stackOf(source),
      };
    });
  const labelOf = (args: unknown[]) => (args[0] === undefined ? "default" : inspect(args[0]));
  const elapsed = (args: unknown[]) => {
    const started = timers.get(labelOf(args));
    if (started === undefined) return;
    log("info", [`${(performance.now() - started).toFixed(1)} ms`, ...args.slice(1)], labelOf(args));
  };

  for (const [name, level] of Object.entries(PLAIN))
    on(name as keyof typeof PLAIN, (args) => log(level, args));
  for (const name of ["dir", "table"] as const) on(name, (args) => log("info", args.slice(0, 1)));
  on("trace", (args) => log("info", args, "Trace", true));
  on("assert", ([holds, ...args]) => holds || log("error", args, "Assertion failed"));
  for (const name of ["group", "groupCollapsed"] as const) {
    on(name, (args) => {
      if (args.length > 0) log("info", args);
      depth++;
    });
  }
  on("groupEnd", () => {
    depth = Math.max(depth - 1, 0);
  });
  on("count", (args) => {
    const label = labelOf(args);
    counts.set(label, (counts.get(label) ?? 0) + 1);
    log("info", [counts.get(label)], label);
  });
  on("countReset", (args) => counts.delete(labelOf(args)));
  on("time", (args) => timers.has(labelOf(args)) || timers.set(labelOf(args), performance.now()));
  on("timeLog", elapsed);
  on("timeEnd", (args) => {
    elapsed(args.slice(0, 1));
    timers.delete(labelOf(args));
  });
}
