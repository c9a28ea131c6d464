import { defineConfig } from "vitest/config";

export default defineConfig({
  test: { include: ["test/sandbox-adapters/daytona-hosted.ts"], testTimeout: 900_000, hookTimeout: 900_000 },
});
