const find = (selector, parent = document) => parent.querySelector(selector);

async function call(method, path, body) {
  const response = await fetch(`api/books${path}`, { method, body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function summarise() {
  const boxes = [...document.querySelectorAll("li input")];
  const read = boxes.filter((box) => box.checked).length;
  find("#status").textContent = `${read} of ${boxes.length} read`;
  find("progress").value = read / Math.max(boxes.length, 1);
}

function show(book) {
  const row = find("template").content.cloneNode(true);
  const box = find("input", row);
  find("cite", row).textContent = book.title;
  find("span", row).textContent = book.author;
  box.checked = book.read;
  box.addEventListener("change", () => call("PATCH", `/${book.id}`, { read: box.checked }).then(summarise));
  find("ul").append(row);
}

window.addEventListener("unhandledrejection", ({ reason }) => {
  find("#status").textContent = reason.message;
});

find("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  show(await call("POST", "", Object.fromEntries(new FormData(event.target))));
  event.target.reset();
  summarise();
});

call("GET", "").then((books) => {
  books.forEach(show);
  summarise();
});
