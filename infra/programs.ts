import { execFile, spawnSync } from "node:child_process";
import { accessSync, constants, existsSync, readdirSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { promisify } from "node:util";

export interface ServerPrograms {
  postgres: string;
  valkey: string;
  minio: string;
}

const PACKAGES = { postgres: "postgresql", valkey: "valkey-server", minio: "minio-server" };
const NOBODY = 65_534;
const DEBIAN_POSTGRES = "/usr/lib/postgresql";
export const isRoot = process.getuid?.() === 0;

/** PostgreSQL refuses to run as root. */
export const postgresUser: { uid: number; gid: number } | undefined = isRoot ? { uid: NOBODY, gid: NOBODY } : undefined;

/** Root's cache is outside its home, which PostgreSQL's user may not be able to enter. */
export const cache = join(
  isRoot ? "/var/cache" : process.env.XDG_CACHE_HOME || join(homedir(), ".cache"),
  "handoff-servers",
);

function executables(name: string, moreFolders: string[]): string[] {
  const folders = [...(process.env.PATH ?? "").split(delimiter), ...moreFolders].filter(Boolean);
  return folders
    .map((folder) => join(folder, name))
    .filter((path) => {
      try {
        accessSync(path, constants.X_OK);
        return statSync(path).isFile();
      } catch {
        return false;
      }
    });
}

/** On PATH, or where the system keeps daemons, which an ordinary user's PATH leaves out. */
export function findProgram(name: string): string | undefined {
  return executables(name, ["/usr/sbin", "/usr/local/sbin"])[0];
}

function findInstalled(): Partial<ServerPrograms> {
  const cached = (name: keyof ServerPrograms) => join(cache, PACKAGES[name], "bin");
  const versions = existsSync(DEBIAN_POSTGRES) ? readdirSync(DEBIAN_POSTGRES).sort().reverse() : [];
  const debian = versions.map((version) => join(DEBIAN_POSTGRES, version, "bin"));
  const isUsable = (postgres: string) =>
    spawnSync(join(dirname(postgres), "initdb"), ["--version"], { ...postgresUser, cwd: "/" }).status === 0;
  return {
    postgres: executables("postgres", [...debian, cached("postgres")]).find(isUsable),
    valkey: executables("valkey-server", [cached("valkey")])[0] ?? findProgram("redis-server"),
    minio: executables("minio", [cached("minio")])[0],
  };
}

/** Where the programs of a conda-forge package are, once it is installed. */
export function condaFolders(name: string): string[] {
  return ["bin", "sbin"].map((folder) => join(cache, name, folder));
}

/** Does nothing on a machine without micromamba. */
export async function installFromConda(name: string, packages = [name]): Promise<void> {
  const micromamba = findProgram("micromamba");
  if (!micromamba) return;
  console.error(`Installing ${name} from conda-forge into ${cache}`);
  const options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"];
  await promisify(execFile)(micromamba, ["create", ...options, "--prefix", join(cache, name), ...packages]);
}

/** A program from PATH, or else from a conda-forge package. */
export async function condaProgram(name: string, source = name): Promise<string> {
  const find = () => executables(name, condaFolders(source))[0];
  if (!find()) await installFromConda(source);
  const program = find();
  if (!program) throw new Error(`${name} not found. Put it on PATH, or install micromamba.`);
  return program;
}

/** Installs what is missing from conda-forge, if micromamba is here. Throws naming what cannot be had. */
export async function serverPrograms(): Promise<ServerPrograms> {
  const lacking = (found: Partial<ServerPrograms>) =>
    (Object.keys(PACKAGES) as (keyof ServerPrograms)[]).filter((name) => !found[name]).map((name) => PACKAGES[name]);
  let found = findInstalled();
  if (lacking(found).length > 0) {
    for (const name of lacking(found)) await installFromConda(name);
    found = findInstalled();
  }
  const { postgres, valkey, minio } = found;
  if (postgres && valkey && minio) return { postgres, valkey, minio };
  throw new Error(`${lacking(found).join(", ")} not found. Put the programs on PATH, or install micromamba.`);
}
