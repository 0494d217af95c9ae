// Bundles the IDE and the previews' script once more, to list the npm packages
// whose code is in them, with their licences.
import { fileURLToPath } from "node:url";
import config from "../../web/vite.config.ts";

const input = ["index.html", "src/inject/main.ts"].map((path) => fileURLToPath(new URL(`../../web/${path}`, import.meta.url)));

export default {
  ...config,
  // This one would write in the checkout.
  plugins: config.plugins.filter((plugin) => plugin.name !== "added-script"),
  build: { ...config.build, license: { fileName: "bundled.json" }, rolldownOptions: { input } },
};
