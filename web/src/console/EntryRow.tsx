import {
  Bug,
  ChevronDown,
  ChevronRight,
  CircleX,
  Copy,
  Info,
  type LucideIcon,
  TriangleAlert,
} from "lucide-preact";
import { Component } from "preact";
import type { ConsoleLevel } from "../protocol.gen";
import { escapeControls, type Row, sourceOf } from "./rows";

export const LEVELS: Record<ConsoleLevel, { name: string; plural: string; icon: LucideIcon }> = {
  error: { name: "Error", plural: "Errors", icon: CircleX },
  warn: { name: "Warning", plural: "Warnings", icon: TriangleAlert },
  info: { name: "Message", plural: "Messages", icon: Info },
  debug: { name: "Debug", plural: "Debug messages", icon: Bug },
};

const BRIEF_CHARACTERS = 400;
const BRIEF_LINES = 6;
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

interface Props extends Row {
  open: boolean;
  current: boolean;
}

/** One entry. The list handles its clicks and keys. */
export class EntryRow extends Component<Props> {
  override shouldComponentUpdate(next: Props): boolean {
    return (["entry", "count", "open", "current"] as const).some((key) => next[key] !== this.props[key]);
  }

  render({ entry, count, open, current }: Props) {
    const { level, text, stack } = entry.event;
    const { name, icon: Icon } = LEVELS[level];
    const brief = text.slice(0, BRIEF_CHARACTERS).split("\n", BRIEF_LINES).join("\n");
    const cut = brief.length < text.trimEnd().length;
    const source = escapeControls(sourceOf(entry));
    return (
      <li class={`entry ${level}`} data-seq={entry.seq} tabIndex={current ? 0 : -1}>
        <span class="entry-level">
          {level !== "info" && <Icon />}
          <span class="visually-hidden">{name}</span>
        </span>
        <div class="entry-body">
          <span class="entry-about">
            <span class="clip" title={source}>
              {source}
            </span>
            <time dateTime={entry.at}>{clock.format(new Date(entry.at))}</time>
          </span>
          {count > 1 && (
            <span class="entry-count" title={`${count} times in a row`}>
              {count}
            </span>
          )}
          {(cut || stack) && (
            <button
              type="button"
              data-action="toggle"
              tabIndex={-1}
              aria-label="Details"
              aria-expanded={open}
            >
              {open ? <ChevronDown /> : <ChevronRight />}
            </button>
          )}
          <span class="entry-text">{escapeControls(cut && !open ? `${brief}…` : text)}</span>
          {open && stack && <div class="entry-stack">{escapeControls(stack)}</div>}
        </div>
        <button
          type="button"
          class="entry-copy"
          data-action="copy"
          tabIndex={-1}
          aria-label="Copy this entry"
          title="Copy this entry"
        >
          <Copy />
        </button>
      </li>
    );
  }
}
