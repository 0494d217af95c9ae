import { expect, type Page, type WebSocketRoute } from "@playwright/test";
import { type ClientMessage, FrameHeader, type ServerMessage } from "../protocol.gen";

/**
 * A proxy between a page and the real server, which records the WebSocket's messages and can break the
 * connection.
 */
export class Wire {
  readonly sent: ClientMessage[] = [];
  readonly received: ServerMessage[] = [];
  /** The bytes of terminal input that the page has sent. */
  input = 0;
  connections = 0;
  /** While set, new connections fail. */
  down = false;
  /** While set, the current connection drops all messages in both directions. */
  silent = false;
  /**
   * Byte counts of terminal input. The frame that first exceeds each count is dropped, and the connection is
   * cut.
   */
  cutAt: number[] = [];

  private ends: WebSocketRoute[] = [];

  /** Installs the proxy. It takes effect from the page's next load. */
  static async tap(page: Page): Promise<Wire> {
    const wire = new Wire();
    await page.routeWebSocket(/\/ws$/, (client) => (wire.down ? client.close() : wire.relay(client)));
    return wire;
  }

  async cut(): Promise<void> {
    await Promise.all(this.ends.splice(0).map((end) => end.close()));
  }

  from<T extends ClientMessage["type"]>(type: T) {
    return this.sent.filter(
      (message): message is Extract<ClientMessage, { type: T }> => message.type === type,
    );
  }

  to<T extends ServerMessage["type"]>(type: T) {
    return this.received.filter(
      (message): message is Extract<ServerMessage, { type: T }> => message.type === type,
    );
  }

  /** Cuts the connection, and waits until the page has its terminal back. */
  async bounce(): Promise<void> {
    const before = this.to("terminal:attached").length;
    await this.cut();
    await expect.poll(() => this.to("terminal:attached").length).toBeGreaterThan(before);
  }

  private relay(client: WebSocketRoute): void {
    const server = client.connectToServer();
    const carries = () => this.ends[0] === client && !this.silent;
    this.ends = [client, server];
    this.silent = false;
    this.connections++;
    client.onMessage((data) => {
      if (!carries()) return;
      if (typeof data === "string") this.sent.push(JSON.parse(data));
      else this.input += data.length - FrameHeader;
      if (this.input <= (this.cutAt[0] ?? Infinity)) return server.send(data);
      this.cutAt.shift();
      void this.cut();
    });
    server.onMessage((data) => {
      if (!carries()) return;
      if (typeof data === "string") this.received.push(JSON.parse(data));
      client.send(data);
    });
  }
}
