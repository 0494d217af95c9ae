// A server to preview. Its arguments are the addresses to listen on, as HOST,PORT.
const { createHash } = require("node:crypto");
const { createServer } = require("node:http");
const { Readable } = require("node:stream");

function* mebibytes(count) {
  for (let i = 0; i < count; i++) yield Buffer.alloc(1 << 20);
}

async function answer(request, response) {
  const { pathname, searchParams: query } = new URL(request.url, "http://app");
  if (pathname === "/reply") {
    const headers = [...query].filter(([name]) => name !== "status").flat();
    response.writeHead(Number(query.get("status") ?? 200), headers).end("<!doctype html><head></head>");
  } else if (pathname === "/events") {
    response.writeHead(200, { "Content-Type": "text/event-stream" }).write("data: first\n\n");
  } else if (pathname === "/zeros") {
    Readable.from(mebibytes(Number(query.get("mib"))), { highWaterMark: 1 }).pipe(response);
  } else {
    let size = 0;
    for await (const chunk of request) size += chunk.length;
    response.end(JSON.stringify({ url: request.url, headers: request.headers, size, address: request.socket.localAddress }));
  }
}

// Greets a WebSocket with its Origin, and leaves it open.
function upgrade({ headers }, socket) {
  const key = `${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
  const accept = createHash("sha1").update(key).digest("base64");
  socket.on("error", () => {});
  socket.write(`HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
  const greeting = Buffer.from(headers.origin ?? "");
  socket.write(Buffer.concat([Buffer.from([0x81, greeting.length]), greeting]));
}

for (const address of process.argv.slice(2)) {
  const [host, port] = address.split(",");
  createServer(answer).on("upgrade", upgrade).listen(Number(port), host);
}
