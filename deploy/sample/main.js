import { createApp } from "./app.js";

const port = Number(process.env.PORT ?? 3000);
const app = createApp([
  { title: "The Name of the Rose", author: "Umberto Eco", read: true },
  { title: "Ficciones", author: "Jorge Luis Borges", read: false },
  { title: "A Room of One's Own", author: "Virginia Woolf", read: false },
]);

app.listen(port, "127.0.0.1", () => console.log(`Reading list: http://localhost:${port}`));
