import type { Session } from "../protocol.gen";

export function formatMemory(mib: number): string {
  return mib < 1024 ? `${mib} MiB` : `${Number((mib / 1024).toFixed(2))} GiB`;
}

/** The memory limits to offer, ascending: powers of two, the current limit and the operator's maximum. */
export function memoryChoices({ memoryMiB, maxMemoryMiB }: Session): number[] {
  const choices = new Set([Math.min(memoryMiB, maxMemoryMiB), maxMemoryMiB]);
  for (let mib = 512; mib < maxMemoryMiB; mib *= 2) choices.add(mib);
  return [...choices].sort((a, b) => a - b);
}
