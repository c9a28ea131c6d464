import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

const LONGEST = /crash\/matrix|simulation\.test|python\//;

/** Files start in order of size, which would leave these short but slow ones to run alone at the end. */
class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number => (LONGEST.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: "test/support/global-setup.ts",
    // Tests spend much of their time waiting for processes, so even two cores have room for three files.
    maxWorkers: Math.min(availableParallelism() + 1, 8),
    sequence: { sequencer: LongestFirst },
    testTimeout: 120_000,
    hookTimeout: 120_000,
    // Node can deadlock as a process exits (https://github.com/nodejs/node/issues/54918), and the suites start thousands.
    // A test that fails in any other way is never run again.
    retry: { count: 1, condition: /^Test timed out/ },
    env: { AWS_EC2_METADATA_DISABLED: "true" },
  },
});
