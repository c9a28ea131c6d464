// Bundles the package into dist/. `--types` starts from an empty dist/ and adds declarations, for publishing.
// Naming targets (`runner`, `decoder`, `matcher`, `assets`, `package`) builds only those.
import { execFileSync } from "node:child_process";
import { mkdir, rename, rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { build } from "esbuild";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));
const { values, positionals } = parseArgs({ options: { types: { type: "boolean" } }, allowPositionals: true });

const targets = {
  runner: {
    entryPoints: ["sandbox-adapters/runner/main.ts"],
    outfile: "dist/runner.cjs",
    format: "cjs",
    target: "node18",
  },
  decoder: {
    entryPoints: ["service/files/archives/decoder-thread.ts"],
    outfile: "dist/decoder.cjs",
    format: "cjs",
    target: "node20",
  },
  matcher: {
    entryPoints: ["service/files/search/matcher-thread.ts"],
    outfile: "dist/matcher.cjs",
    format: "cjs",
    target: "node20",
  },
  // Copied as they are, to where the console looks for them: beside its own module.
  assets: {
    entryPoints: ["service/console/assets/*"],
    outdir: "dist/assets",
    loader: { ".css": "copy", ".js": "copy", ".svg": "copy" },
  },
  package: {
    entryPoints: {
      handoff: "service/cli/main.ts",
      index: "service/index.ts",
      client: "service/client/index.ts",
      adapter: "sandbox-adapters/index.ts",
      "openai-agents": "service/frameworks/openai-agents/index.ts",
      deepagents: "service/frameworks/deepagents.ts",
      "ai-sdk": "service/frameworks/ai-sdk.ts",
    },
    outdir: "dist",
    format: "esm",
    target: "node20",
    splitting: true,
    mainFields: ["module", "main"],
    // Light libraries are bundled because start-up time follows the number of files Node opens.
    external: [
      "@daytonaio/*",
      "@kubernetes/*",
      "@langchain/*",
      "@openai/*",
      "deepagents",
      "e2b",
      "@modelcontextprotocol/*",
      "better-sqlite3",
      "bullmq",
      "dockerode",
      "ioredis",
      "pg",
      "pino",
    ],
    banner: {
      js: 'import { createRequire as bundleRequire } from "node:module"; const require = bundleRequire(import.meta.url);',
    },
  },
};

if (values.types) await rm("dist", { recursive: true, force: true });
for (const name of positionals.length > 0 ? positionals : Object.keys(targets)) {
  const { outputFiles } = await build({ ...targets[name], bundle: true, platform: "node", write: false });
  for (const { path, contents, text } of outputFiles) {
    // Renamed into place, so a running process never loads half a file.
    const staged = `${path}.${process.pid}`;
    await mkdir(dirname(path), { recursive: true });
    await writeFile(staged, contents, { mode: text.startsWith("#!") ? 0o755 : 0o644 });
    await rename(staged, path);
  }
}
if (values.types) {
  const flags = ["--declaration", "--emitDeclarationOnly", "--noCheck", "--outDir", "dist/types"];
  for (const project of [".", "service/frameworks"]) {
    execFileSync("node_modules/.bin/tsc", ["-p", project, ...flags], { stdio: "inherit" });
  }
}
