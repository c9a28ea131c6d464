import { serverPrograms } from "../../infra/programs.js";
import { startPostgres, startValkey } from "../../infra/servers.js";
import { HandoffClient } from "../../service/client/client.js";
import { clocked } from "./figures.js";
import { install } from "./installation.js";
import { measure, type Round } from "./round.js";

const QUEUED = 1000;
/** Far more than a worker has slots, and few enough that each keeps its sandbox. */
const BUSY_WORKSPACES = 100;
const WARM_UP_TURNS = 3;
const TIMED_TURNS = 9;

export const STACKS = ["embedded", "production"];

/** One tenant's turns in a warm sandbox: alone, and while another's queue is kept at 1,000 operations. */
export async function tenants(round: Round): Promise<void> {
  const programs = await serverPrograms();
  for (const stack of STACKS) {
    const servers =
      stack === "embedded" ? [] : [await startPostgres(programs.postgres), await startValkey(programs.valkey)];
    for (const server of servers) round.atEnd(() => server.close());
    const config = { limits: { requestsPerMinute: 1_000_000 } };
    const cluster = await install(round, config, Object.assign({}, ...servers.map(({ env }) => env)));
    const apiKey = await cluster.createKey("operator");
    const member = await cluster.serve();
    await member.listening;
    const quiet = new HandoffClient({ url: member.url, apiKey });
    const { key } = await quiet.keys.create({ role: "agent", tenant: "busy" });
    const busy = new HandoffClient({ url: member.url, apiKey: key });
    const request = { kind: "exec" as const, command: ["sh", "-c", "echo more >> log"] };
    const turn = async (): Promise<void> => {
      const { id, state } = await quiet.run("w", request);
      if (state !== "completed") throw new Error(`${id} is ${state}`);
    };
    let submitted = 0;
    const fillQueue = async (): Promise<void> => {
      for (let queued = 0; queued < QUEUED; queued = (await quiet.tenants.get("busy")).queued) {
        await Promise.all(
          Array.from({ length: 25 }, () => busy.operations.submit(`w${submitted++ % BUSY_WORKSPACES}`, request)),
        );
      }
    };
    for (let index = 0; index < WARM_UP_TURNS; index++) await turn();
    for (let index = 0; index < TIMED_TURNS; index++) await measure(round, `${stack}: quiet turn`, () => clocked(turn));
    for (let index = 0; index < TIMED_TURNS; index++) {
      await fillQueue();
      await measure(round, `${stack}: turn beside 1,000 queued`, () => clocked(turn));
    }
    await quiet.maintenance.deleteTenant("busy");
  }
}
