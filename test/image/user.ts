import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect } from "vitest";
import type { ContainerEngine } from "../../infra/container-engine.js";
import { installCli, tempFolder } from "../support/cli.js";

/** Runs Docker's client, or Compose, on this engine and no other. */
export function clientFor({ socket, folder }: ContainerEngine, program = "docker", variables = {}) {
  const env = { PATH: process.env.PATH, HOME: folder, DOCKER_HOST: `unix://${socket}`, ...variables };
  return async (...words: string[]) => (await promisify(execFile)(program, words, { env })).stdout.trim();
}

/** Someone outside, with the built CLI. `inside` runs `handoff` in the service's container. */
export async function userOf(port: number, inside: (...words: string[]) => Promise<string>) {
  const url = `http://127.0.0.1:${port}`;
  await untilReady(port);
  const { key } = JSON.parse(await inside("keys", "create", "--role", "operator", "--json"));
  const cli = installCli({ env: { HANDOFF_URL: url, HANDOFF_API_KEY: key } });
  const site = tempFolder({ log: "pushed\n" });
  await cli.run(["push", site, "-w", "site"]);

  return {
    cli,
    async expectHealthy() {
      const { checks } = JSON.parse(await inside("doctor", "--json"));
      expect(checks.filter(({ status }) => status !== "ok")).toEqual([]);
    },
    /** Adds a line to the workspace's log, and gives the receipt's isolation and the log as it is pulled. */
    async turn(line: string) {
      const { execution } = await cli.json(["run", "-w", "site", "--", "sh", "-c", `echo ${line} >> log`]);
      await cli.run(["pull", site, "-w", "site"]);
      return [execution.isolation, readFileSync(join(site, "log"), "utf8")];
    },
  };
}

export function untilReady(port: number): Promise<void> {
  return expect.poll(async () => (await fetch(`http://127.0.0.1:${port}/readyz`)).status).toBe(200);
}
