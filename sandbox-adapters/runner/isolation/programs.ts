import { accessSync, constants, statSync } from "node:fs";
import { dirname, resolve } from "node:path";

const SYSTEM_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/** Where the host's tools are: the runner's own PATH, then its Node, then the system's folders. */
export function toolFolders(PATH = process.env.PATH): string[] {
  const listed = (PATH ?? "").split(":").filter((folder) => folder.startsWith("/"));
  return [...new Set([...listed, dirname(process.execPath), ...SYSTEM_PATH])];
}

/** Finds a program as `execvp` does. */
export function findProgram(name: string, folders: string[], cwd = "/"): string | undefined {
  const candidates = name.includes("/") ? [resolve(cwd, name)] : folders.map((folder) => resolve(cwd, folder, name));
  return candidates.find((file) => {
    try {
      if (!statSync(file, { throwIfNoEntry: false })?.isFile()) return false;
      accessSync(file, constants.X_OK);
      return true;
    } catch {
      return false;
    }
  });
}
