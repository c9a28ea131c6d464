import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestProject } from "vitest/node";
import { type ServerPrograms, serverPrograms } from "../../infra/programs.js";
import type { Servers } from "../../infra/servers.js";
import { installCommand, type Lacks, provideTestPrograms } from "../../infra/test-programs.js";

declare module "vitest" {
  interface ProvidedContext {
    /** `socket` answers with the shared servers' variables, starting them for the first to ask. */
    servers: { programs: ServerPrograms; socket: string } | { missing: string };
    lacks: Lacks;
    /** Suites that cannot run here add a line to this file. */
    notRunFile: string;
  }
}

export default async function setUp(project: TestProject) {
  const folder = await mkdtemp(join(tmpdir(), "handoff-tests-"));
  const [socket, notRunFile] = [join(folder, "servers"), join(folder, "not-run")];
  project.provide("notRunFile", notRunFile);
  project.provide("lacks", await provideTestPrograms());
  try {
    if (process.env.HANDOFF_TEST_SERVERS === "off") throw new Error("HANDOFF_TEST_SERVERS is off.");
    project.provide("servers", { programs: await serverPrograms(), socket });
  } catch (error) {
    project.provide("servers", { missing: (error as Error).message });
  }

  let starting: Promise<Servers> | undefined;
  const starter = createServer((_, response) => {
    starting ??= import("../../infra/servers.js").then(({ startServers }) => startServers({ fsync: false }));
    starting.then(
      ({ env }) => response.end(JSON.stringify(env)),
      (error) => response.writeHead(500).end(error.message),
    );
  });
  await once(starter.listen(socket), "listening");

  return async () => {
    starter.close();
    await (await starting?.catch(() => undefined))?.close();
    const notRun = await readFile(notRunFile, "utf8").catch(() => "");
    if (notRun) console.warn(`\nThese suites did NOT run:${[...new Set(notRun.split("\n"))].sort().join("\n  ")}\n`);
    if (notRun.includes("is not installed")) console.warn(`To install what they lack: ${installCommand()}\n`);
    await rm(folder, { recursive: true, force: true });
  };
}
