import { readFile, writeFile } from "node:fs/promises";
import { Cluster, type Member } from "../../infra/cluster.js";
import { Link } from "../../infra/link.js";
import { type Servers, startServers } from "../../infra/servers.js";
import { startSshd } from "../../test/support/sshd.js";

const SERVERS = { PostgreSQL: "HANDOFF_DATABASE_URL", Redis: "HANDOFF_REDIS_URL", MinIO: "AWS_ENDPOINT_URL" };
export const SSH_LINK = "workers from the ssh host";
const CALLER_LINK = "callers from the API";

/** An installation in which each part reaches each other part over a link of its own. */
export interface Stage {
  cluster: Cluster;
  servers: Servers;
  /** By the parts that they join, as in "cut workers from Redis". */
  links: Map<string, Link>;
  /** Where callers find the API, and an operator's key. */
  url: string;
  key: string;
  /** Updated as they are replaced. */
  api: Member;
  workers: Member[];
  startApi(): Promise<Member>;
  startWorker(): Promise<Member>;
}

export async function withStage<T>(
  { workers: count, leaseSeconds }: { workers: number; leaseSeconds: number },
  work: (stage: Stage) => Promise<T>,
): Promise<T> {
  const closers: (() => unknown)[] = [];
  const closing = <Part extends { close(): unknown }>(part: Part): Part => {
    closers.unshift(() => part.close());
    return part;
  };
  const links = new Map<string, Link>();
  const link = async (name: string, port: string | undefined): Promise<Link> => {
    const made = closing(await Link.to(Number(port)));
    links.set(name, made);
    return made;
  };
  try {
    const servers = closing(await startServers());
    const linksFor = async (part: string): Promise<Record<string, string>> => {
      const env: Record<string, string> = {};
      for (const [server, variable] of Object.entries(SERVERS)) {
        const url = servers.env[variable] as string;
        env[variable] = (await link(`${part} from ${server}`, new URL(url).port)).through(url);
      }
      return env;
    };
    const { environment: ssh, knownHosts } = closing(await startSshd());
    const sshPort = /^Port (\d+)/m.exec(await readFile(ssh.configFile, "utf8"))?.[1];
    const { port } = await link(SSH_LINK, sshPort);
    for (const file of [ssh.configFile, knownHosts]) {
      await writeFile(file, (await readFile(file, "utf8")).replace(new RegExp(`(Port |\\]:)${sshPort}`), `$1${port}`));
    }
    // Commands mark a tally outside their sandbox, which bubblewrap would hide from them.
    const config = {
      environments: { local: { adapter: "local", isolation: "none" }, ssh },
      limits: { idleSeconds: 15 },
    };
    const cluster = closing(await Cluster.create({ ...servers.env, HANDOFF_LEASE_SECONDS: `${leaseSeconds}` }, config));
    const [ofApi, ofWorkers] = [await linksFor("the API"), await linksFor("workers")];
    const api = await cluster.api(undefined, ofApi);
    const startWorker = () => cluster.worker(6, ofWorkers);
    const workers = await Promise.all(Array.from({ length: count }, startWorker));
    const [key] = await Promise.all([cluster.createKey("operator"), ...cluster.members.map((one) => one.listening)]);
    const apiPort = new URL(api.url).port;
    const url = (await link(CALLER_LINK, apiPort)).through(api.url);
    const startApi = () => cluster.api(Number(apiPort), ofApi);
    return await work({ cluster, servers, links, url, key, api, workers, startApi, startWorker });
  } finally {
    for (const close of closers) await close();
  }
}
