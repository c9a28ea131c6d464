import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

/** Version 0.1.0. */
export const RELEASED_COMMIT = "023afbd8c4ae5ee9d94908e85f3dc89737fa68ce";

const CHECKOUT = fileURLToPath(new URL("..", import.meta.url));
const SOURCES = ["package.json", "scripts", "service", "exporters", "sandbox-adapters"];
const FETCH_TIMEOUT_MS = 60_000;

const run = (cwd: string, program: string, ...args: string[]) =>
  promisify(execFile)(program, args, {
    cwd,
    env: { ...process.env, GIT_TERMINAL_PROMPT: "0" },
    timeout: program === "git" ? FETCH_TIMEOUT_MS : undefined,
  });

/** A repository that has the commit. For a shallow clone it is a new one in `scratch`, so the clone does not change. */
async function repositoryWith(commit: string, checkout: string, scratch: string): Promise<string | undefined> {
  const has = await run(checkout, "git", "cat-file", "-e", commit).catch(() => undefined);
  if (has) return checkout;
  try {
    const origin = (await run(checkout, "git", "remote", "get-url", "origin")).stdout.trim();
    await run(scratch, "git", "init", "--bare", "fetched");
    await run(join(scratch, "fetched"), "git", "fetch", "--depth=1", "--", origin, commit);
    return join(scratch, "fetched");
  } catch {
    return undefined;
  }
}

/** Builds a past commit once, with today's libraries, and returns its `dist`. Undefined if the commit cannot be had. */
export async function builtRelease(commit = RELEASED_COMMIT, checkout = CHECKOUT): Promise<string | undefined> {
  const cache = join(checkout, "node_modules", ".cache", "handoff-releases");
  const dist = join(cache, commit, "dist");
  if (existsSync(dist)) return dist;
  await mkdir(cache, { recursive: true });
  const scratch = await mkdtemp(join(cache, "building-"));
  try {
    const repository = await repositoryWith(commit, checkout, scratch);
    if (!repository) return undefined;
    const archive = join(scratch, "sources.tar");
    await run(repository, "git", "archive", "--prefix=release/", `--output=${archive}`, commit, ...SOURCES);
    await run(scratch, "tar", "-xf", archive);
    await run(join(scratch, "release"), process.execPath, "scripts/build.mjs");
    await rename(join(scratch, "release"), join(cache, commit)).catch((error: unknown) => {
      // Another run may have finished first.
      if (!existsSync(dist)) throw error;
    });
    return dist;
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
