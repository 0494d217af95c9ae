import { type Signal, signal } from "@preact/signals";

// Storage can be full or forbidden. A preference then lasts as long as the page.

export function recall(key: string): string | undefined {
  try {
    return localStorage.getItem(`carrel.${key}`) ?? undefined;
  } catch {
    return undefined;
  }
}

export function remember(key: string, value: string): void {
  try {
    localStorage.setItem(`carrel.${key}`, value);
  } catch {}
}

/** A choice that this browser keeps. A stored value that is not among the choices is ignored. */
export function preference<T extends string | number | boolean>(
  key: string,
  choices: readonly T[],
  initial: T,
): Signal<T> {
  const stored = recall(key);
  const value = signal(choices.find((choice) => String(choice) === stored) ?? initial);
  value.subscribe((chosen) => {
    if (String(chosen) !== (recall(key) ?? String(initial))) remember(key, String(chosen));
  });
  return value;
}
