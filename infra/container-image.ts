// A container image made of this machine's own programs, so that tests and benchmarks need no registry.
import { execFile } from "node:child_process";
import { chmod, copyFile, mkdir, rm, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { findProgram } from "./programs.js";

const run = promisify(execFile);

async function librariesOf(program: string): Promise<string[]> {
  // `ldd` fails for a static program.
  const { stdout } = await run("ldd", [program]).catch(() => ({ stdout: "" }));
  return stdout.match(/\/\S+/g) ?? [];
}

/**
 * Writes a root file system as a tar file: BusyBox, the users `root` and `agent`, and this process's Node at
 * `/usr/local/bin/node`. With `node: false` only Node's libraries are there.
 */
export async function writeRootFileSystem(tarFile: string, { node = true } = {}): Promise<void> {
  const root = `${tarFile}.root`;
  const busybox = findProgram("busybox");
  if (!busybox) throw new Error("busybox not found. Install busybox-static.");
  const put = async (from: string, to = from): Promise<void> => {
    await mkdir(join(root, dirname(to)), { recursive: true });
    await copyFile(from, join(root, to));
  };
  await put(busybox, "/bin/busybox");
  const applets = (await run(busybox, ["--list"])).stdout.split("\n").filter((name) => name && name !== "busybox");
  await Promise.all(applets.map((name) => symlink("busybox", join(root, "bin", name))));
  for (const library of [...(await librariesOf(busybox)), ...(await librariesOf(process.execPath))]) await put(library);
  if (node) await put(process.execPath, "/usr/local/bin/node");

  for (const folder of ["etc", "root", "tmp", "var/tmp"]) await mkdir(join(root, folder), { recursive: true });
  for (const folder of ["tmp", "var/tmp"]) await chmod(join(root, folder), 0o1777);
  await writeFile(join(root, "etc/passwd"), "root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n");
  await writeFile(join(root, "etc/group"), "root:x:0:\nagent:x:1000:\n");
  const tar = (mode: string, owner: number, path: string) =>
    run("tar", [mode, "-f", tarFile, "-C", root, "--numeric-owner", `--owner=${owner}`, `--group=${owner}`, path]);
  await mkdir(join(root, "home"));
  await tar("-c", 0, ".");
  await mkdir(join(root, "home/agent"));
  await tar("-r", 1000, "./home/agent");
  await rm(root, { recursive: true });
}
