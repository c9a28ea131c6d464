import { spawnSync } from "node:child_process";
import { readdirSync, readlinkSync } from "node:fs";
import { HAS_PROC, readProc } from "./processes.js";

export interface Listener {
  /** The address at which a connection reaches this listener and no other. */
  host: string;
  /** Whether the same process still has the same socket. Far cheaper than looking again. */
  stillHeld(): boolean;
}

interface Bound {
  address: string;
  port: number;
  /** Absent if the socket is somebody else's. */
  stillHeld?: () => boolean;
}

const LISTENING = "0A";
const ANY_V4 = "0.0.0.0";
const ANY_V6 = "0:0:0:0:0:0:0:0";
const LOOPBACK_V4 = "127.0.0.1";
const LOOPBACK_V6 = "0:0:0:0:0:0:0:1";

/** The kernel prints an address as 32-bit words in the machine's byte order, which is taken to be little-endian. */
function addressOf(hex: string): string {
  const bytes = Buffer.from(hex, "hex").swap32();
  const isMapped = bytes.toString("hex").startsWith(`${"0".repeat(20)}ffff`);
  if (bytes.length === 4 || isMapped) return bytes.subarray(-4).join(".");
  return Array.from({ length: 8 }, (_, at) => bytes.readUInt16BE(2 * at).toString(16)).join(":");
}

function targetOf(link: string): string | undefined {
  try {
    return readlinkSync(link);
  } catch {
    return undefined;
  }
}

function descriptorsOf(pid: number): string[] {
  try {
    return readdirSync(`/proc/${pid}/fd`).map((descriptor) => `/proc/${pid}/fd/${descriptor}`);
  } catch {
    return [];
  }
}

function boundByProc(pids: number[]): Bound[] {
  const links = new Map(pids.flatMap(descriptorsOf).map((link) => [targetOf(link), link]));
  return `${readProc("self", "net/tcp")}${readProc("self", "net/tcp6")}`
    .split("\n")
    .map((line) => line.trim().split(/[\s:]+/))
    .filter((fields) => fields[5] === LISTENING)
    .map((fields) => {
      const socket = `socket:[${fields[13]}]`;
      const link = links.get(socket);
      const stillHeld = link ? () => targetOf(link) === socket : undefined;
      return { address: addressOf(fields[1] as string), port: Number.parseInt(fields[2] as string, 16), stillHeld };
    });
}

function boundByLsof(pids: number[]): Bound[] {
  const options = { encoding: "utf8", env: { PATH: "/usr/sbin:/usr/bin:/bin" } } as const;
  const { stdout, error } = spawnSync("lsof", ["-nP", "-iTCP", "-sTCP:LISTEN", "-Fptn"], options);
  if (error) throw error;
  const bound: Bound[] = [];
  let [pid, type] = [0, ""];
  for (const line of stdout.split("\n")) {
    const value = line.slice(1);
    if (line.startsWith("p")) pid = Number(value);
    if (line.startsWith("t")) type = value;
    if (!line.startsWith("n")) continue;
    const [, host = "", port] = /^\[?(.*?)]?:(\d+)$/.exec(value) ?? [];
    const address = { "*": type === "IPv6" ? ANY_V6 : ANY_V4, "::1": LOOPBACK_V6 }[host] ?? host;
    bound.push({ address, port: Number(port), stillHeld: pids.includes(pid) ? () => false : undefined });
  }
  return bound;
}

/**
 * The TCP ports on which one of these processes listens, as seen from this process's network. A port is left out if
 * a connection to it could reach another program.
 */
export function listenersOf(pids: number[]): Map<number, Listener> {
  const bound = (HAS_PROC ? boundByProc : boundByLsof)(pids);
  // Many containers have no IPv6 loopback, and there a listener on every address is reached over IPv4.
  const hasV6Loopback = !HAS_PROC || /^0{31}1 /m.test(readProc("self", "net/if_inet6"));
  const found = new Map<number, Listener>();
  for (const { address, port, stillHeld } of bound) {
    if (!stillHeld || found.has(port)) continue;
    const isV4 = address === ANY_V4 || (address === ANY_V6 && !hasV6Loopback);
    const host = isV4 ? LOOPBACK_V4 : address === ANY_V6 ? LOOPBACK_V6 : address;
    const rivals = [address, host, ...(isV4 ? [ANY_V4] : [])];
    const isShared = bound.some((other) => !other.stillHeld && other.port === port && rivals.includes(other.address));
    if (!isShared) found.set(port, { host, stillHeld });
  }
  return found;
}
