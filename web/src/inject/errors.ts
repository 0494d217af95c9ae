import { listen } from "./guard";
import { inspect, isError, stackOf } from "./inspect";
import { REPORT_URL, type Report } from "./report";

const place = (file: string, line: number, column: number) => (file ? `at ${file}:${line}:${column}` : "");
const framesOf = (thrown: unknown) => (isError(thrown) ? stackOf(thrown) : "");

/** Reports uncaught errors, unhandled rejections and violations of the page's Content-Security-Policy. */
export function captureErrors(report: Report): void {
  listen("error", (event) => {
    if (!(event instanceof ErrorEvent) || event.target !== window) return;
    report("error", "exception", () => ({
      // A script from another origin gives only a message.
      text: event.error == null ? event.message : `Uncaught ${inspect(event.error)}`,
      stack: framesOf(event.error) || place(event.filename, event.lineno, event.colno),
    }));
  });
  listen("unhandledrejection", ({ reason }) =>
    report("error", "rejection", () => ({
      text: `Uncaught (in promise) ${inspect(reason)}`,
      stack: framesOf(reason),
    })),
  );
  listen("securitypolicyviolation", (event) => {
    if (event.blockedURI === REPORT_URL) return;
    const enforced = event.disposition === "enforce";
    report(enforced ? "error" : "warn", "policy", () => ({
      text: `Content-Security-Policy ${enforced ? "blocked" : "would block"} ${event.blockedURI} (${event.effectiveDirective})`,
      stack: place(event.sourceFile, event.lineNumber, event.columnNumber),
    }));
  });
}
