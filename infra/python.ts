// The Python that checks and generates `clients/python`: the oldest that it supports, with its libraries and tools.
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { cache, findProgram, installFromConda } from "./programs.js";

/** Ruff is pinned because generated files are compared as it formats them. */
const PACKAGES = [
  "python=3.10",
  "brotli-python",
  "httpx",
  "pydantic",
  "hatchling",
  "mypy=1.20",
  "pip",
  "pytest",
  "ruff=0.16",
];
const NAME = `python-${createHash("sha256").update(PACKAGES.join()).digest("hex").slice(0, 8)}`;

export const PYTHON_CLIENT = fileURLToPath(new URL("../clients/python", import.meta.url));
export const python = process.env.HANDOFF_TEST_PYTHON || join(cache, NAME, "bin", "python");

/** Installs it if need be. Gives the reason why it cannot be had, or null. */
export async function providePython(): Promise<string | null> {
  const complete = join(cache, NAME, "complete");
  if (process.env.HANDOFF_TEST_PYTHON || existsSync(complete)) return null;
  if (!findProgram("micromamba")) return "install micromamba, or set HANDOFF_TEST_PYTHON as CONTRIBUTING.md describes";
  await rm(join(cache, NAME), { recursive: true, force: true });
  await installFromConda(NAME, PACKAGES);
  await writeFile(complete, "");
  return null;
}
