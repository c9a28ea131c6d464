// `npm run test:kubernetes`. The suites share one cluster and restart its programs, so they run one at a time.
import { defineConfig } from "vitest/config";
import usual from "../../vitest.config.js";

export default defineConfig({
  test: {
    ...usual.test,
    include: ["test/kubernetes/*.suite.ts"],
    globalSetup: ["test/support/global-setup.ts", "test/kubernetes/global-setup.ts"],
    maxWorkers: 1,
    testTimeout: 300_000,
    expect: { poll: { timeout: 120_000, interval: 200 } },
  },
});
