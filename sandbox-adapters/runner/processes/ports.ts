import { connect } from "node:net";
import { readProc } from "../system/processes.js";

const LISTEN = "0A";
const CONNECT_MS = 1000;

/** Whether something listens on the port, in the network namespace that `pid` is in. */
export function isListedAsListening(pid: number | "self", port: number): boolean {
  const ending = `:${port.toString(16).toUpperCase().padStart(4, "0")}`;
  return ["net/tcp", "net/tcp6"].some((table) =>
    readProc(pid, table)
      .split("\n")
      .some((line) => {
        const [, local, , state] = line.trim().split(/\s+/, 4);
        return state === LISTEN && local?.endsWith(ending);
      }),
  );
}

/** For the runner's own network. It connects only where the system lists nothing, since a server notices that. */
export async function isListening(port: number): Promise<boolean> {
  if (isListedAsListening("self", port)) return true;
  return (await Promise.all(["127.0.0.1", "::1"].map((host) => accepts(host, port)))).includes(true);
}

function accepts(host: string, port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect({ host, port, timeout: CONNECT_MS });
    const answer = (accepted: boolean): void => {
      socket.destroy();
      resolve(accepted);
    };
    // With nothing listening, a socket that is given this very port connects to itself.
    socket.once("connect", () => answer(socket.localPort !== port));
    socket.once("error", () => answer(false)).once("timeout", () => answer(false));
  });
}
