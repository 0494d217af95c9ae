import { batch, computed, effect, signal, untracked } from "@preact/signals";
import type { EditorServices } from "../editor/services";
import { reveal } from "../page/layout";
import { readStored, writeStored } from "../ui/preference";
import { Listings } from "./listings";
import { join, nameOf, namesFolder, parentOf, resolve, within } from "./paths";
import { DRAFT, flatten, type Row } from "./rows";
import { Selection } from "./selection";
import { Uploads } from "./uploads";

/**
 * Beyond this many open folders, the least recently opened closes. That leaves some watches for the other
 * panels.
 */
const MAX_OPEN = 500;

/** A name that is being typed: for a new file or folder, or to rename a path. */
export type Naming = { make: "file" | "folder"; folder: string } | { rename: string };

function loadExpanded(key: string): string[] {
  try {
    const stored: unknown = JSON.parse(readStored(key) ?? "[]");
    return Array.isArray(stored) ? stored.filter((path) => typeof path === "string") : [];
  } catch {
    return [];
  }
}

/** The file tree: what is open and selected in it, and the changes that it makes to the project. */
export class Tree {
  readonly listings: Listings;
  readonly uploads: Uploads;
  readonly selection = new Selection(() => this.rows);
  readonly naming = signal<Naming | undefined>(undefined);

  private readonly open = signal<ReadonlySet<string>>(new Set());
  private readonly flat = computed(() => {
    const naming = this.naming.value;
    const draftIn = naming && "make" in naming ? naming.folder : undefined;
    return flatten(this.listings.all.value, this.open.value, draftIn);
  });
  private readonly cleanups: (() => void)[];

  constructor(readonly services: EditorServices) {
    const key = `tree.${services.connection.id}`;
    this.listings = new Listings(services);
    this.uploads = new Uploads(services.files, (path) => this.changed(path));
    this.open.value = new Set(loadExpanded(key));
    this.cleanups = [
      this.open.subscribe((open) => writeStored(key, JSON.stringify([...open]))),
      effect(() => {
        const { folders } = this.flat.value;
        untracked(() => this.listings.setFolders(folders));
      }),
      services.editor.activePath.subscribe((path) => path && !this.naming.peek() && this.show(path)),
      // A change to .gitignore can dim entries in folders that have not changed themselves.
      services.editor.onSave((path) => nameOf(path) === ".gitignore" && this.listings.refresh()),
    ];
  }

  get rows(): readonly Row[] {
    return this.flat.value.rows;
  }

  /** Expands a folder and its ancestors. */
  expand(folder: string): void {
    const open = new Set(this.open.peek());
    for (let path = folder; path; path = parentOf(path)) {
      open.delete(path);
      open.add(path);
    }
    if (open.size > this.open.peek().size) this.open.value = new Set([...open].slice(-MAX_OPEN));
  }

  collapse(folder: string): void {
    this.open.value = new Set([...this.open.peek()].filter((path) => path !== folder));
  }

  collapseAll(): void {
    this.open.value = new Set();
  }

  /** Selects a path, and opens the folders that lead to it. */
  show(path: string): void {
    batch(() => {
      this.expand(parentOf(path));
      this.selection.set(path);
    });
  }

  /** Shows an inline name input in the tree. */
  askName(naming: Naming): void {
    batch(() => {
      reveal("files");
      this.expand("make" in naming ? naming.folder : parentOf(naming.rename));
      this.selection.set("make" in naming ? DRAFT : naming.rename);
      this.naming.value = naming;
    });
  }

  /** Creates, renames or moves according to the typed name, and throws if it cannot. */
  async submitName(naming: Naming, typed: string): Promise<void> {
    const { files, editor } = this.services;
    const folder = "make" in naming ? naming.folder : parentOf(naming.rename);
    const path = resolve(folder, typed);
    if ("rename" in naming && this.movesInto(naming.rename, typed))
      return this.move(naming.rename, join(path, nameOf(naming.rename)));
    if (within(path, folder)) throw new Error("That name refers to a parent folder. Type another name.");
    if ("rename" in naming) return this.move(naming.rename, path);
    const isFolder = naming.make === "folder" || namesFolder(typed);
    await (isFolder ? files.makeFolder(path) : files.write(path, new Uint8Array(), "absent"));
    this.changed(path);
    this.show(path);
    if (!isFolder) editor.open(path);
  }

  /** Moves or renames. It never replaces anything. */
  async move(from: string, to: string): Promise<void> {
    if (from === to) return;
    if (within(from, to)) throw new Error("Nothing can be moved into itself.");
    await this.services.files.move(from, to);
    const follow = (path: string) => (within(from, path) ? to + path.slice(from.length) : path);
    batch(() => {
      this.open.value = new Set([...this.open.peek()].map(follow));
      this.services.editor.moved(from, to);
    });
    this.changed(from, to);
    this.show(to);
  }

  async remove(path: string): Promise<void> {
    try {
      await this.services.files.remove(path);
      this.services.editor.removed(path);
    } finally {
      this.changed(path);
    }
  }

  dispose(): void {
    for (const stop of this.cleanups) stop();
    this.uploads.dispose();
    this.listings.dispose();
  }

  /**
   * Reports whether the typed name means "move into this folder". When a folder is renamed, a trailing slash
   * alone does not mean that.
   */
  private movesInto(from: string, typed: string): boolean {
    const { entry } = this.rows.find(({ key }) => key === from) ?? {};
    const above = within(resolve(parentOf(from), typed), parentOf(from));
    return namesFolder(typed) && (entry?.kind !== "folder" || above);
  }

  /**
   * Shows this page's own change without waiting for the watch. Every ancestor is listed again, since any of
   * them may be new.
   */
  private changed(...paths: string[]): void {
    this.listings.refresh((folder) => paths.some((path) => within(folder, path)));
  }
}
