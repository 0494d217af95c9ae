import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import type { AddressInfo, Server } from "node:net";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";

function hostAddress(): string {
  const address = process.env.COMPOSE_TEST_HOST;
  if (!address) throw new Error('These tests open ports 80 and 443: run them with "make test-compose".');
  return address;
}

/** The machine's address in the tests' own network namespace. Every request goes there. */
export const HOST = hostAddress();

export interface Reply {
  status?: number;
  headers: http.IncomingHttpHeaders;
  body: string;
}

export type RequestOptions = https.RequestOptions & { body?: string | AsyncIterable<string> };

/** Makes one request, on a new connection, and follows no redirect. */
export function httpRequest(address: string, { body = "", ...options }: RequestOptions = {}): Promise<Reply> {
  const url = new URL(address);
  return new Promise((done, fail) => {
    const request = (url.protocol === "http:" ? http : https).request(
      {
        host: HOST,
        port: url.port,
        path: url.pathname + url.search,
        servername: url.hostname,
        agent: false,
        timeout: 20_000,
        ...options,
        headers: { host: url.host, ...options.headers },
      },
      (reply) =>
        text(reply).then((body) => done({ status: reply.statusCode, headers: reply.headers, body }), fail),
    );
    request.on("error", fail).on("timeout", () => request.destroy(new Error(`${address} timed out`)));
    if (typeof body === "string") request.end(body);
    else Readable.from(body).pipe(request);
  });
}

/** Listens where the containers can reach it, and returns the host and port. */
export async function listen(server: Server): Promise<string> {
  await once(server.listen(0, HOST).unref(), "listening");
  return `${HOST}:${(server.address() as AddressInfo).port}`;
}
