import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { createApp } from "./app.js";

async function start(t) {
  const app = createApp().listen(0, "127.0.0.1");
  await once(app, "listening");
  t.after(() => app.close().closeAllConnections());
  return (method, path, body) =>
    fetch(`http://127.0.0.1:${app.address().port}${path}`, { method, body: JSON.stringify(body) });
}

test("serves the page", async (t) => {
  const call = await start(t);
  assert.match(await (await call("GET", "/")).text(), /Reading list/);
});

test("adds a book and marks it read", async (t) => {
  const call = await start(t);
  await call("POST", "/api/books", { title: "Middlemarch", author: "George Eliot" });
  await call("PATCH", "/api/books/1", { read: true });
  assert.deepEqual(await (await call("GET", "/api/books")).json(), [
    { id: 1, title: "Middlemarch", author: "George Eliot", read: true },
  ]);
});

test("refuses a book with no title", async (t) => {
  const call = await start(t);
  assert.equal((await call("POST", "/api/books", { title: " " })).status, 400);
});
