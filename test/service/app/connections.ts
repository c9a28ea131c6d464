import { execFile } from "node:child_process";
import { once } from "node:events";
import { chown, mkdtemp, readFile, rm } from "node:fs/promises";
import { type AddressInfo, connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { createServer } from "node:tls";
import { promisify } from "node:util";
import { onTestFinished } from "vitest";
import { Cluster } from "../../../infra/cluster.js";
import { postgresUser } from "../../../infra/programs.js";
import { diagnose } from "../../../service/app/doctor.js";
import { OPEN } from "./fixture.js";

export const changed = (url: string, changes: object): string => Object.assign(new URL(url), changes).href;

/** A folder that PostgreSQL's user can read. */
export async function serverFolder(): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), "handoff-server-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  if (postgresUser) await chown(folder, postgresUser.uid, postgresUser.gid);
  return folder;
}

/** The files of a self-signed certificate for `localhost`. */
export async function certificate() {
  const cwd = await serverFolder();
  const request = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout key -out cert";
  const names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost";
  await promisify(execFile)("openssl", `${request} ${names}`.split(" "), { cwd });
  const files = { key: join(cwd, "key"), cert: join(cwd, "cert") };
  if (postgresUser) for (const file of Object.values(files)) await chown(file, postgresUser.uid, postgresUser.gid);
  return files;
}

/** Ends TLS in front of a test's server. Like a hosted one, it serves only clients that name it. */
export async function tlsInFrontOf(url: string) {
  const files = await certificate();
  const server = createServer({ key: await readFile(files.key), cert: await readFile(files.cert) }, (socket) => {
    if (socket.servername !== "localhost") return void socket.destroy();
    pipeline(socket, connect(Number(new URL(url).port), "127.0.0.1"), socket, () => {});
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return { port: (server.address() as AddressInfo).port, cert: files.cert };
}

/** The built CLI with a home of its own. `said` is one check of `doctor`, as `status: detail | fix or warnings`. */
export async function commandLine() {
  const cluster = await Cluster.create({}, { environments: { local: OPEN } });
  onTestFinished(() => cluster.close());
  const said = async (name: string, env: Record<string, string>) => {
    // Node reads that variable only as it starts.
    const { checks } = env.NODE_EXTRA_CA_CERTS
      ? JSON.parse((await cluster.command(["doctor", "--json"], env)).stdout)
      : await diagnose({ ...cluster.env, ...env });
    const { status, detail, fix, warnings } = checks.find((check) => check.name === name);
    return `${status}: ${detail} | ${fix ?? warnings.join(" ")}`;
  };
  return { cluster, said };
}
