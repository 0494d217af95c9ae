import { expect, type Page, type WebSocketRoute } from "@playwright/test";
import { type ClientMessage, FrameHeader, type ServerMessage } from "../protocol.gen";

/**
 * A proxy between a page and the real server, which records the WebSocket's messages and can break the
 * connection.
 */
export class SocketProxy {
  readonly sent: ClientMessage[] = [];
  readonly received: ServerMessage[] = [];
  /** The bytes of terminal input that the page has sent. */
  inputBytes = 0;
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

  private sockets: WebSocketRoute[] = [];

  /** Installs the proxy. It takes effect from the page's next load. */
  static async install(page: Page): Promise<SocketProxy> {
    const socket = new SocketProxy();
    await page.routeWebSocket(/\/ws$/, (client) => (socket.down ? client.close() : socket.relay(client)));
    return socket;
  }

  async cut(): Promise<void> {
    await Promise.all(this.sockets.splice(0).map((end) => end.close()));
  }

  sentOfType<T extends ClientMessage["type"]>(type: T) {
    return this.sent.filter(
      (message): message is Extract<ClientMessage, { type: T }> => message.type === type,
    );
  }

  receivedOfType<T extends ServerMessage["type"]>(type: T) {
    return this.received.filter(
      (message): message is Extract<ServerMessage, { type: T }> => message.type === type,
    );
  }

  /** Cuts the connection, and waits until the page has its terminal back. */
  async reconnect(): Promise<void> {
    const before = this.receivedOfType("terminal:attached").length;
    await this.cut();
    await expect.poll(() => this.receivedOfType("terminal:attached").length).toBeGreaterThan(before);
  }

  private relay(client: WebSocketRoute): void {
    const server = client.connectToServer();
    const isRelaying = () => this.sockets[0] === client && !this.silent;
    this.sockets = [client, server];
    this.silent = false;
    this.connections++;
    client.onMessage((data) => {
      if (!isRelaying()) return;
      if (typeof data === "string") this.sent.push(JSON.parse(data));
      else this.inputBytes += data.length - FrameHeader;
      if (this.inputBytes <= (this.cutAt[0] ?? Infinity)) return server.send(data);
      this.cutAt.shift();
      void this.cut();
    });
    server.onMessage((data) => {
      if (!isRelaying()) return;
      if (typeof data === "string") this.received.push(JSON.parse(data));
      client.send(data);
    });
  }
}
