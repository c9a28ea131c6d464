import { sql } from "kysely";
import { serverPrograms } from "../../infra/programs.js";
import { startPostgres } from "../../infra/servers.js";
import { operationRequest } from "../../service/api/requests.js";
import { openService } from "../../service/app/open.js";
import type { Actor, Service } from "../../service/app/service.js";
import { findFronts } from "../../service/worker/rotation.js";
import { findDue } from "../../service/worker/upkeep.js";
import { clocked } from "./figures.js";
import type { Round } from "./round.js";

const SIZES = [1000, 100_000];
const CALLS = 200;
const ACTOR: Actor = { tenant: "default", name: "benchmark", role: "operator" };

/** Each asks for a page of 50. The last three filters match nothing, which is the most work without an index. */
const QUERIES: Record<string, (service: Service) => Promise<unknown>> = {
  "due work": (service) => findDue(service.context),
  "whose turn": (service) => findFronts(service.context, []),
  list: (service) => service.operations.list(ACTOR, { limit: 50 }),
  "list a workspace": (service) => service.operations.list(ACTOR, { limit: 50, workspace: "w" }),
  "list by state": (service) => service.operations.list(ACTOR, { limit: 50, workspace: "w", state: "held" }),
  "list by task": (service) => service.operations.list(ACTOR, { limit: 50, workspace: "w", task: "rare" }),
  "list salvage": (service) => service.operations.list(ACTOR, { limit: 50, workspace: "w", salvage: true }),
};

export const LEDGER_QUERIES = Object.keys(QUERIES);

/** A ledger with one real, completed turn and copies of it. */
async function filled(round: Round, size: number, env: Record<string, string>): Promise<Service> {
  const options = { env: { PATH: process.env.PATH, HANDOFF_HOME: round.freshPath(), ...env } };
  const working = await openService(options);
  await working.startWorker();
  const request = operationRequest.parse({ kind: "exec", command: ["touch", "file"] });
  const { operation } = await working.operations.submit(ACTOR, "w", request);
  await working.operations.get(ACTOR, operation.id, { seconds: 60 });
  await working.close();

  const service = await openService(options);
  round.atEnd(() => service.close());
  const { db } = service.context.ledger;
  const columns = Object.keys(await db.selectFrom("operations").selectAll().executeTakeFirstOrThrow());
  const values = columns.map((column) => (column === "id" ? sql`id || (1000000 + n)` : sql.ref(column)));
  await sql`with recursive copies (n) as (select 2 union all select n + 1 from copies where n < ${sql.lit(size)})
    insert into operations (${sql.join(columns.map((column) => sql.ref(column)))})
    select ${sql.join(values)} from operations, copies`.execute(db);
  // Autovacuum would have done this while the rows arrived one by one.
  if (env.HANDOFF_DATABASE_URL) await sql`analyze`.execute(db);
  return service;
}

/** Calls the service in this process, so that a command's start-up does not hide the query. */
export async function ledger(round: Round): Promise<void> {
  for (const engine of ["SQLite", "PostgreSQL"]) {
    const services: Service[] = [];
    for (const size of SIZES) {
      const postgres = engine === "PostgreSQL" && (await startPostgres((await serverPrograms()).postgres));
      if (postgres) round.atEnd(() => postgres.close());
      services.push(await filled(round, size, postgres ? postgres.env : {}));
    }
    for (const [name, query] of Object.entries(QUERIES)) {
      for (let call = 0; call < CALLS; call++) {
        for (const [index, service] of services.entries()) {
          const size = SIZES[index].toLocaleString("en-US");
          round.figures.add(`${engine}, ${size} operations: ${name}`, await clocked(() => query(service)));
        }
      }
    }
  }
}
