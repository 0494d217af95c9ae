/** Runs Carrel's own code. Its failure must never become the app's. */
export function attempt<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** Listens ahead of the app, and for events that do not bubble too. */
export function listen<K extends keyof (WindowEventMap & DocumentEventMap)>(
  type: K,
  hear: (event: (WindowEventMap & DocumentEventMap)[K]) => void,
): void {
  addEventListener(type, (event) => attempt(() => hear(event as Parameters<typeof hear>[0])), true);
}

/** Stands in for a method. A proxy keeps its name, its length and its look of native code. */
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
