import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFailed, onTestFinished, vi } from "vitest";
import { Cluster } from "../../../infra/cluster.js";
import { HandoffClient } from "../../../service/client/index.js";
import { faultProxy } from "../../support/fault-proxy.js";
import { productionEnv } from "../../support/servers.js";

/** With no isolation, a command can reach the test's tally and gates. */
export const OPEN = { adapter: "local", isolation: "none" };

export const until = <T>(look: () => T | Promise<T>) => vi.waitUntil(look, { timeout: 90_000, interval: 25 });

/** A new installation on the shared servers, with no process started. Its store is behind `proxy`. */
export async function installation(config: object = {}, variables: Record<string, string> = {}) {
  const direct = { ...(await productionEnv()), ...variables };
  const proxy = await faultProxy(direct.AWS_ENDPOINT_URL);
  const env = { ...direct, AWS_ENDPOINT_URL: proxy.url };
  const cluster = await Cluster.create(env, { environments: { local: OPEN }, ...config });
  let logs = "";
  onTestFailed(() => console.error(logs));
  onTestFinished(() => {
    logs = cluster.members.map((member) => member.log().slice(-3000)).join("\n");
    return cluster.close();
  });
  return { cluster, proxy, env };
}

/** An API process and one worker process. */
export async function deployment({ config = {}, env = {}, concurrency = 4 } = {}) {
  const installed = await installation(config, env);
  const { cluster } = installed;
  const [api, worker] = [await cluster.api(), await cluster.worker(concurrency)];
  const clientOf = async (tenant: string) =>
    new HandoffClient({ url: api.url, apiKey: await cluster.createKey("operator", tenant), resendSeconds: 0 });
  const [client] = await Promise.all([clientOf("default"), api.listening, worker.listening]);
  const tally = join(cluster.folder, "tally");
  writeFileSync(tally, "");

  return {
    ...installed,
    api,
    worker,
    client,
    clientOf,
    /** Prints, waits for `open(name)`, and writes its name to `out`. It gives up when the test's folder goes. */
    gated: (name: string) => ({
      kind: "exec" as const,
      command: [
        "sh",
        "-c",
        `echo ${name} >> "$D/tally"; echo started; while [ -d "$D" ] && [ ! -e "$D/open-${name}" ]; do sleep 0.05; done
         echo ended; printf ${name} > out`,
      ],
      env: { D: cluster.folder },
      outputs: [{ path: "out" }],
    }),
    open: (name: string) => writeFileSync(join(cluster.folder, `open-${name}`), ""),
    /** The name of each command that has started, once for each start. */
    started: () => readFileSync(tally, "utf8").split("\n").filter(Boolean),
  };
}

export async function outputOf(client: HandoffClient, operation: { id: string }) {
  const { state, error, workspace } = await client.operations.wait(operation.id, { until: "ended" });
  return state === "completed" ? `${await client.files.read({ workspace }, "out")}` : { state, error };
}

export async function metricsOf({ url }: { url: string }): Promise<Record<string, number>> {
  const lines = (await (await fetch(`${url}/metrics`)).text()).split("\n").filter((line) => /^\w/.test(line));
  return Object.fromEntries(lines.map((line) => line.split(" ")).map(([name, value]) => [name, Number(value)]));
}
