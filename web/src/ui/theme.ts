import { effect, signal } from "@preact/signals";
import { preference } from "./preference";

export const THEMES = ["system", "light", "dark"] as const;
export const theme = preference("theme", THEMES, "system");

/** The colour scheme in effect. It changes after the page's styles have changed. */
export const scheme = signal<"light" | "dark">("light");

export function applyTheme(): void {
  const query = matchMedia("(prefers-color-scheme: dark)");
  const systemDark = signal(query.matches);
  query.onchange = () => {
    systemDark.value = query.matches;
  };
  effect(() => {
    const system = systemDark.value ? "dark" : "light";
    const chosen = theme.value === "system" ? system : theme.value;
    document.documentElement.dataset.theme = chosen;
    scheme.value = chosen;
  });
}

/** Returns an opaque colour token as #rrggbb, for code that cannot use CSS. */
export function color(token: string): string {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(--${token})`;
  const channels = getComputedStyle(probe).color.match(/\d+/g) ?? [];
  probe.remove();
  return `#${channels
    .slice(0, 3)
    .map((n) => Number(n).toString(16).padStart(2, "0"))
    .join("")}`;
}
