// The programs that tests may declare with `hasPrograms`, and how to get them.
// As a script (`npx tsx infra/test-programs.ts`) it installs what it can, and fails if one is still lacking.
import { execFile, spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { messageOf } from "../common/errors.js";
import { bubblewrapProblem } from "../sandbox-adapters/runner/isolation/bubblewrap.js";
import { namespacesProblem } from "./namespaces.js";
import { condaFolders, findProgram, installFromConda, isRoot } from "./programs.js";
import { providePython } from "./python.js";

interface Source {
  /** Left out where Debian has no package. */
  debian?: string;
  /** Left out where conda-forge has no build, or where tests need the program among the system's own. */
  conda?: string;
}

const SOURCES: Record<string, Source> = {
  bsdtar: { debian: "libarchive-tools", conda: "libarchive" },
  busybox: { debian: "busybox-static" },
  bwrap: { debian: "bubblewrap", conda: "bubblewrap" },
  bzip2: { debian: "bzip2", conda: "bzip2" },
  chromium: { debian: "chromium" },
  dockerd: { debian: "docker.io" },
  cosign: { conda: "cosign" },
  git: { debian: "git" },
  "git-lfs": { debian: "git-lfs", conda: "git-lfs" },
  gzip: { debian: "gzip" },
  openssl: { debian: "openssl", conda: "openssl" },
  perl: { debian: "perl-base" },
  pgbouncer: { debian: "pgbouncer" },
  ps: { debian: "procps" },
  python3: { debian: "python3-venv" },
  script: { debian: "bsdutils" },
  sqlite3: { debian: "sqlite3", conda: "sqlite" },
  ssh: { debian: "openssh-client", conda: "openssh" },
  // As root, sshd needs an account of its own, which only the system's package makes.
  sshd: { debian: "openssh-server", conda: isRoot ? undefined : "openssh" },
  tar: { debian: "tar" },
  unzip: { debian: "unzip", conda: "unzip" },
  xz: { debian: "xz-utils", conda: "xz" },
  zip: { debian: "zip", conda: "zip" },
  zstd: { debian: "zstd", conda: "zstd" },
};

const INSTALL_TIMEOUT_MS = 600_000;
const run = promisify(execFile);

/** For each program, why it cannot be used, or null if it can. */
export type Lacks = Record<string, string | null>;

const absent = (): Source[] => Object.entries(SOURCES).flatMap(([name, source]) => (findProgram(name) ? [] : source));
const distinct = (names: (string | undefined)[]): string[] => [...new Set(names.flatMap((name) => name ?? []))];

/** At the end of PATH, so that a package's other programs hide none of the machine's. */
function useCondaPrograms(): void {
  const cached = distinct(absent().map(({ conda }) => conda)).flatMap(condaFolders);
  process.env.PATH = [process.env.PATH, ...cached.filter(existsSync)].join(delimiter);
}

async function installFromDebian(packages: string[]): Promise<void> {
  console.error(`Installing ${packages.join(", ")} with apt-get`);
  const options = { env: { ...process.env, DEBIAN_FRONTEND: "noninteractive" }, timeout: INSTALL_TIMEOUT_MS };
  const apt = (...words: string[]) => run("apt-get", ["-qq", "-o", "DPkg::Lock::Timeout=300", ...words], options);
  // One source that is out of reach fails the update, although the others may have what is wanted.
  await apt("update").catch(warn);
  await apt("install", "--yes", "--no-install-recommends", ...packages);
}

function warn(error: unknown): void {
  console.error(messageOf(error));
}

/** A program can be installed and still not run, as Ubuntu's `chromium` without its snap. */
function faultOf(name: string, program: string): string | undefined {
  if (name === "bwrap") return bubblewrapProblem(false);
  if (name === "dockerd") return namespacesProblem();
  if (name === "chromium" && spawnSync(program, ["--version"]).status !== 0) return "`chromium --version` fails";
  return undefined;
}

/** Gets what it can, and puts it on this process's PATH. It changes the system only as root, and with `CI` set. */
export async function provideTestPrograms(): Promise<Lacks> {
  const packages = distinct(absent().map(({ debian }) => debian));
  if (isRoot && process.env.CI && findProgram("apt-get") && packages.length > 0) {
    await installFromDebian(packages).catch(warn);
  }
  useCondaPrograms();
  for (const name of distinct(absent().map(({ conda }) => conda))) await installFromConda(name).catch(warn);
  useCondaPrograms();

  const lacks: Lacks = { "python-tools": await providePython().catch(messageOf) };
  for (const name of Object.keys(SOURCES)) {
    const program = findProgram(name);
    const fault = program && faultOf(name, program);
    lacks[name] = program ? (fault ? `${name} does not work here (${fault})` : null) : `${name} is not installed`;
  }
  return lacks;
}

/** The one command that installs every program that is absent. */
export function installCommand(): string | undefined {
  const packages = distinct(absent().map(({ debian }) => debian));
  return packages.length > 0 ? `${isRoot ? "" : "sudo "}apt-get install ${packages.join(" ")}` : undefined;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const lacking = Object.values(await provideTestPrograms()).filter(Boolean);
  if (lacking.length > 0) throw new Error(lacking.join("; "));
}
