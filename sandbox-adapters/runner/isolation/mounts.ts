import { existsSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { findProgram, toolFolders } from "./programs.js";

/** On most systems these lead into `/usr`. */
const SYSTEM_LINKS = ["/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
const SYSTEM = [
  ...["/usr", ...SYSTEM_LINKS, "/etc", "/nix/store"],
  ...["/sys/devices/system/cpu", "/var/lib/ca-certificates"],
];
/** An action that runs as root owns these, so their modes would not keep it out. */
const SYSTEM_SECRETS = [
  ...["shadow", "shadow-", "gshadow", "gshadow-", "sudoers", "sudoers.d", "environment", "krb5.keytab"],
  ...["ssh", "ssl/private", "pki/tls/private", "letsencrypt", "wireguard", "kubernetes", "docker", "apt/auth.conf.d"],
].map((name) => `/etc/${name}`);
/** Often links from a folder on PATH to an installation somewhere else. */
const LINKED_TOOLS = ["node", "npm", "python3", "git"];

/** For absolute, normalised paths. */
export function isInside(path: string, folder: string): boolean {
  return folder === "/" || path === folder || path.startsWith(`${folder}/`);
}

function real(path: string): string | undefined {
  try {
    return realpathSync.native(path);
  } catch {
    return undefined;
  }
}

/** The user's home and the host's `/tmp` are never shown whole for the sake of a tool. */
function holdsOwnFolder(folder: string, home: string): boolean {
  return isInside(home, folder) || isInside("/tmp", folder);
}

/** What the tools in one folder need: their whole installation if that is all its parent holds, else just it. */
function installationOf(folder: string, home: string): string[] {
  const prefix = dirname(folder);
  const realPrefix = real(prefix) ?? prefix;
  if (!["bin", "sbin", "shims"].includes(basename(folder)) || holdsOwnFolder(realPrefix, home)) return [folder];
  if (realPrefix === join(home, ".local")) {
    return ["bin", "lib", "pipx", "share/pipx", "share/uv/python", "share/uv/tools"].map((name) => join(prefix, name));
  }
  const isInstallation = ["lib", "libexec", "installs"].some((name) => existsSync(join(prefix, name)));
  const isProject = existsSync(join(prefix, "package.json")) || existsSync(join(prefix, ".env"));
  return isInstallation && !isProject ? [prefix] : [folder];
}

function toolInstallations(home: string): string[] {
  const folders = toolFolders();
  const linked = LINKED_TOOLS.flatMap((name) => real(findProgram(name, folders) ?? "") ?? []).map(dirname);
  return [...folders, ...linked]
    .flatMap((folder) => installationOf(folder, home))
    .filter((path) => !holdsOwnFolder(real(path) ?? path, home));
}

export interface HostView {
  /** Read-only, each at its own path. */
  shown: { source: string; path: string }[];
  /** Folders such as `/bin` that only lead into what is shown. A link is much quicker to make than a mount. */
  linked: HostView["shown"];
  /** Places within what is shown that are covered up. */
  masked: { path: string; isFolder: boolean }[];
}

/** What of the host an action sees. Nothing is shown within `reserved`, where the sandbox's own folders go. */
export function hostView(mounts: string[], hidden: string[], reserved: string[]): HostView {
  const home = real(homedir()) ?? homedir();
  const secret = [...hidden, ...SYSTEM_SECRETS].flatMap((path) => real(path) ?? []);
  const resolver = real("/etc/resolv.conf") ?? [];
  const paths = [...SYSTEM, ...toolInstallations(home), ...mounts]
    .concat(resolver)
    .flatMap((path) => (existsSync(path) ? [join(path, "."), real(path) ?? path] : []));
  const found: HostView["shown"] = [];
  for (const path of [...new Set(paths)].sort((a, b) => a.length - b.length)) {
    const source = real(path) ?? path;
    if (secret.some((folder) => isInside(source, folder)) || reserved.some((folder) => isInside(path, folder)))
      continue;
    if (!found.some((outer) => isInside(path, outer.path))) found.push({ source, path });
  }
  const inPlace = found.filter(({ source, path }) => source === path);
  const linked = found.filter(
    ({ source, path }) =>
      source !== path && SYSTEM_LINKS.includes(path) && inPlace.some((outer) => isInside(source, outer.path)),
  );
  const shown = found.filter((each) => !linked.includes(each));
  const masked = shown.flatMap(({ source, path }) => {
    const within = [...secret, home].filter((inner) => inner !== source && isInside(inner, source));
    return [...new Set(within)]
      .filter((inner) => !within.some((outer) => outer !== inner && isInside(inner, outer)))
      .map((inner) => ({ path: join(path, inner.slice(source.length)), isFolder: statSync(inner).isDirectory() }));
  });
  return { shown, linked, masked };
}
