import { readFile } from "node:fs/promises";
import { createServer } from "node:http";

const MAX_BODY = 4096;
const FILES = new Map([
  ["/", ["index.html", "text/html"]],
  ["/page.js", ["page.js", "text/javascript"]],
  ["/style.css", ["style.css", "text/css"]],
]);

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Returns an HTTP server for a list of books. */
export function createApp(initial = []) {
  const books = initial.map((book, index) => ({ id: index + 1, ...book }));

  async function api(request, path) {
    if (path === "/api/books" && request.method === "GET") return books;
    if (path === "/api/books" && request.method === "POST") {
      const { title, author = "" } = await readJson(request);
      if (typeof title !== "string" || !title.trim()) throw new Refusal(400, "A book needs a title.");
      books.push({ id: books.length + 1, title: title.trim(), author: String(author).trim(), read: false });
      return books.at(-1);
    }
    const book = books.find(({ id }) => path === `/api/books/${id}`);
    if (!book || request.method !== "PATCH") throw new Refusal(404, "There is nothing here.");
    book.read = (await readJson(request)).read === true;
    return book;
  }

  return createServer(async (request, response) => {
    const send = (status, type, body) =>
      response.writeHead(status, { "content-type": `${type}; charset=utf-8` }).end(body);
    const [path] = request.url.split("?");
    try {
      if (FILES.has(path)) {
        const [name, type] = FILES.get(path);
        send(200, type, await readFile(new URL(`public/${name}`, import.meta.url)));
      } else {
        send(200, "application/json", JSON.stringify(await api(request, path)));
      }
    } catch (error) {
      if (!(error instanceof Refusal)) console.error(error);
      send(error.status ?? 500, "application/json", JSON.stringify({ error: error.message }));
    }
  });
}

async function readJson(request) {
  let text = "";
  for await (const chunk of request.setEncoding("utf8")) {
    text += chunk;
    if (text.length > MAX_BODY) throw new Refusal(413, "That is too long.");
  }
  try {
    return JSON.parse(text) ?? {};
  } catch {
    throw new Refusal(400, "The body must be JSON.");
  }
}
