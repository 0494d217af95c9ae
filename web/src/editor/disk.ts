import { ApiError } from "../api/http";
import type { FilesApi } from "../files/api";
import { type FileInfo, MaxEditable } from "../protocol.gen";
import { type Decoded, decode } from "./decode";

const MAX_IMAGE = 32 << 20;

export const SVG = "image/svg+xml";
const IMAGES = new Map([
  ["png", "image/png"],
  ["jpg", "image/jpeg"],
  ["jpeg", "image/jpeg"],
  ["gif", "image/gif"],
  ["webp", "image/webp"],
  ["avif", "image/avif"],
  ["bmp", "image/bmp"],
  ["ico", "image/x-icon"],
  ["svg", SVG],
]);

export const imageType = (path: string) => IMAGES.get(path.match(/\.(\w+)$/)?.[1]?.toLowerCase() ?? "");

/** The text of one version of a file. */
export interface Source extends Decoded {
  version: string;
}

/** What was found at a path. */
export type OnDisk = { info?: FileInfo; version?: string } & (
  | ({ kind: "text" } & Source)
  | { kind: "image"; blob: Blob }
  | { kind: "binary" | "large" | "folder" | "other" | "gone" }
);

const fingerprint = (info: FileInfo) => info.version ?? `${info.kind} ${info.size} ${info.modifiedAt}`;

async function read(files: FilesApi, path: string, info: FileInfo): Promise<OnDisk> {
  if (info.kind !== "file") return { kind: info.kind, info };
  const type = imageType(path);
  const raster = type !== undefined && type !== SVG;
  if (info.size > (raster ? MAX_IMAGE : MaxEditable)) return { kind: "large", info };
  // Use the version that came with the bytes, because the file may have changed since it was statted.
  const { bytes, version } = await files.read(path);
  const found = { info: { ...info, size: bytes.length, version }, version };
  if (raster) return { kind: "image", blob: new Blob([bytes], { type }), ...found };
  if (!version) return { kind: "large", ...found };
  const text = decode(bytes);
  return text ? { kind: "text", ...text, ...found, version } : { kind: "binary", ...found };
}

/** Reads what is at a path. It fetches the content only if the file has changed since `last`. */
export async function readDisk(files: FilesApi, path: string, last?: OnDisk): Promise<OnDisk> {
  try {
    const info = await files.stat(path);
    if (!last?.info || fingerprint(last.info) !== fingerprint(info)) return await read(files, path, info);
    return last.info.readOnly === info.readOnly ? last : { ...last, info };
  } catch (cause) {
    if (ApiError.from(cause).code === "not_found") return { kind: "gone" };
    throw cause;
  }
}
