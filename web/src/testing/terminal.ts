import { expect, type Locator, type Page } from "@playwright/test";
import type { Terminal as Xterm } from "@xterm/xterm";

type Host = HTMLElement & { xterm: Xterm };

/** A page object for the visible terminal. */
export class TerminalPage {
  readonly host: Locator;
  readonly input: Locator;

  constructor(readonly page: Page) {
    this.host = page.locator(".xterm-host:visible");
    this.input = this.host.getByRole("textbox", { name: "Terminal input" });
  }

  /** Scrollback and screen, with wrapped rows joined. */
  text(): Promise<string> {
    return this.host.evaluate(({ xterm: { buffer } }: Host) => {
      let text = "";
      for (let y = 0; y < buffer.active.length; y++) {
        const line = buffer.active.getLine(y);
        text += (y === 0 || line?.isWrapped ? "" : "\n") + line?.translateToString(true);
      }
      return text.replace(/\n+$/, "");
    });
  }

  size(): Promise<{ cols: number; rows: number }> {
    return this.host.evaluate(({ xterm: { cols, rows } }: Host) => ({ cols, rows }));
  }

  /** All that a restore must reproduce: both buffers with their colours, the cursor and the modes. */
  state() {
    return this.host.evaluate(({ xterm: { buffer, modes, cols, rows } }: Host) => {
      const dump = (which: typeof buffer.active) =>
        Array.from({ length: which.length }, (_, y) => {
          let [row, before] = ["", ""];
          for (let x = 0; x < cols; x++) {
            const cell = which.getLine(y)?.getCell(x);
            const foreground =
              cell?.getChars().trim() || cell?.isInverse()
                ? [cell.getFgColor(), !!cell.isBold(), !!cell.isInverse()]
                : [];
            const style = `<${cell?.getBgColor()},${foreground}>`;
            row += (style === before ? "" : style) + (cell?.getChars() || " ");
            before = style;
          }
          return row;
        });
      const { type, cursorX, cursorY } = buffer.active;
      return {
        cols,
        rows,
        type,
        cursorX,
        cursorY,
        modes,
        normal: dump(buffer.normal),
        alternate: dump(buffer.alternate),
      };
    });
  }

  async shows(expected: string | RegExp): Promise<void> {
    // Each poll reads the whole scrollback, so long waits poll less often.
    await expect.poll(() => this.text(), { intervals: [25, 50, 100, 100, 250] }).toMatch(expected);
  }

  /** Maximizes the terminal, and waits until its programs have the new size. */
  async maximize(): Promise<void> {
    const { rows } = await this.size();
    await this.page.keyboard.press("Control+Shift+Enter");
    await expect.poll(async () => (await this.size()).rows).toBeGreaterThan(rows);
  }

  async prompt(): Promise<void> {
    await this.shows(/\$ $/);
  }

  /** Types a command into whatever has the focus, which should be the terminal. */
  async run(command: string): Promise<void> {
    await this.page.keyboard.insertText(command);
    await this.page.keyboard.press("Enter");
  }

  /** Runs setup, then copies all input to a file of the project, byte for byte. */
  async record(file: string, setup = ":"): Promise<void> {
    await this.run(`stty raw -echo; ${setup}; printf 'record%s\\r\\n' ing; cat >${file}`);
    await this.shows("recording");
  }

  /** Returns the centre of the first cell of needle's last occurrence on the screen. */
  locate(needle: string): Promise<{ x: number; y: number }> {
    return this.host.evaluate(({ xterm }: Host, wanted) => {
      const box = xterm.element?.querySelector(".xterm-screen")?.getBoundingClientRect();
      const buffer = xterm.buffer.active;
      for (let row = xterm.rows - 1; box && row >= 0; row--) {
        const col =
          buffer
            .getLine(buffer.viewportY + row)
            ?.translateToString()
            .indexOf(wanted) ?? -1;
        if (col >= 0)
          return {
            x: box.x + ((col + 0.5) * box.width) / xterm.cols,
            y: box.y + ((row + 0.5) * box.height) / xterm.rows,
          };
      }
      throw new Error(`"${wanted}" is not on the screen`);
    }, needle);
  }

  /** Waits until the browser has drawn what was written so far. */
  async drawn(): Promise<void> {
    await this.host.evaluate(
      ({ xterm }: Host) =>
        new Promise((done) =>
          xterm.write("", () => requestAnimationFrame(() => requestAnimationFrame(done))),
        ),
    );
  }
}
