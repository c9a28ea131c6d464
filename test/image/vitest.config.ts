// `npm run test:image`. Each suite starts a daemon or a cluster, so they run one at a time.
import { defineConfig } from "vitest/config";
import cluster from "../kubernetes/vitest.config.js";

export default defineConfig({
  test: {
    ...cluster.test,
    include: ["test/image/*.suite.ts"],
    globalSetup: "test/image/global-setup.ts",
    testTimeout: 600_000,
    hookTimeout: 600_000,
  },
});
