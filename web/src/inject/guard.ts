/** Runs Carrel's own code and swallows its errors, which must never reach the app. */
export function attempt<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** Listens in the capture phase, to run before the app's listeners and to get events that do not bubble. */
export function listen<K extends keyof (WindowEventMap & DocumentEventMap)>(
  type: K,
  handler: (event: (WindowEventMap & DocumentEventMap)[K]) => void,
): void {
  addEventListener(type, (event) => attempt(() => handler(event as Parameters<typeof handler>[0])), true);
}

/** Wraps a method. The Proxy keeps its name and length, and it still prints as native code. */
export function intercept<T extends object, K extends keyof T>(
  owner: T,
  name: K,
  around: (call: (args: unknown[]) => unknown, args: unknown[], self: T) => unknown,
): void {
  const method = owner[name];
  if (typeof method !== "function") return;
  owner[name] = new Proxy(method, {
    apply: (target, self, args) => around((given) => Reflect.apply(target, self, given), args, self),
  });
}
