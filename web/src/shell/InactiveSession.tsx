import "./inactive.css";
import { ArrowLeft } from "lucide-preact";
import { type ComponentChildren, Fragment } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import type { CustomTab, Editor } from "../editor/editor";
import { FileTab } from "../editor/tab";
import { panesReplaced } from "../page/layout";
import type { Session } from "../protocol.gen";
import { TabStrip } from "../ui/TabStrip";

const AREA = "inactive-area";

interface Props {
  editor: Editor;
  session: Session;
  /** Says why the session does not run, and how to start it. */
  children: ComponentChildren;
}

/**
 * The page of a stopped or paused session. The editor's pane is hidden in those states, so tabs that need no
 * sandbox, such as the Timeline and its diffs, open here instead.
 */
export function InactiveSession({ editor, session, children }: Props) {
  const area = useRef<HTMLDivElement>(null);
  const page = useRef<HTMLDivElement>(null);
  // Tabs that were open before the stop are left out: they may need the sandbox, and must not hide the reason
  // for the stop.
  const tabsBeforeStop = useMemo(() => editor.tabs.peek(), [editor]);
  const tabs = editor.tabs.value.filter(
    (tab): tab is CustomTab => !(tab instanceof FileTab || tabsBeforeStop.includes(tab)),
  );
  const active = tabs.find((tab) => tab === editor.active.value) ?? tabs.at(-1);

  useLayoutEffect(() => {
    panesReplaced.value = true;
    return () => {
      panesReplaced.value = false;
    };
  }, []);
  useLayoutEffect(() => {
    if (!document.activeElement?.closest("[role=tab], dialog, [popover]"))
      (area.current ?? page.current)?.focus();
  }, [active]);

  const withTab = (act: (tab: CustomTab) => void) => (key: string) =>
    tabs.filter((tab) => tab.key === key).forEach(act);
  function closeAll() {
    for (const tab of tabs) editor.close(tab);
  }
  return (
    <div ref={page} class="panel inactive-session" tabIndex={-1}>
      {active ? (
        <>
          <div class="bar">
            <button type="button" aria-label={`Back to the ${session.state} session`} onClick={closeAll}>
              <ArrowLeft />
              Back
            </button>
            <TabStrip
              label="Open views"
              controls={AREA}
              tabs={tabs.map(({ key, title, icon }) => ({ key, label: title, icon }))}
              active={active.key}
              select={withTab((tab) => editor.select(tab, false))}
              focusContent={() => area.current?.focus()}
              close={withTab((tab) => editor.close(tab))}
            />
            <span class="grow" />
            <span class="muted wide-only">This session is {session.state}.</span>
          </div>
          <div
            ref={area}
            id={AREA}
            class="panel"
            role="tabpanel"
            aria-labelledby={`${AREA}-tab`}
            tabIndex={-1}
          >
            <Fragment key={active.key}>{active.content}</Fragment>
          </div>
        </>
      ) : (
        children
      )}
    </div>
  );
}
