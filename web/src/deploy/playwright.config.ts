/// <reference types="node" />
import { defineConfig } from "@playwright/test";
import { common } from "../../playwright.config";

// These tests need the engine and the namespace that "make test-compose" gives them,
// so their files have a name that the usual settings do not match.
export default defineConfig(common, {
  testDir: ".",
  testMatch: "*.compose.ts",
  // There is one port 443.
  workers: 1,
  timeout: 240_000,
  use: {
    // The tests' own client verifies the certificate.
    ignoreHTTPSErrors: true,
    launchOptions: {
      ...common.use?.launchOptions,
      args: [
        ...(common.use?.launchOptions?.args ?? []),
        `--host-resolver-rules=MAP *.test ${process.env.COMPOSE_TEST_HOST}`,
      ],
    },
  },
});
