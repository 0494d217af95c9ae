import { build, defineConfig, type Plugin } from "vite";

const outDir = "../server/internal/assets/dist/web";
// The first versions with light-dark() and popovers.
const target = ["chrome123", "firefox125", "safari17.5"];
const logLevel = "warn";

/** Builds the script that previews are given. It must run before the app's own, so it is not a module. */
const addedScript: Plugin = {
  name: "added-script",
  apply: "build",
  async closeBundle() {
    await build({
      configFile: false,
      logLevel,
      publicDir: false,
      build: {
        outDir,
        target,
        emptyOutDir: false,
        rolldownOptions: {
          input: "src/inject/main.ts",
          output: { format: "iife", entryFileNames: "inject.js", strict: true },
        },
      },
    });
  },
};

export default defineConfig({
  logLevel,
  publicDir: false,
  plugins: [addedScript],
  build: {
    outDir,
    target,
    emptyOutDir: true,
    assetsInlineLimit: 0,
    modulePreload: { polyfill: false },
    chunkSizeWarningLimit: 700,
  },
});
