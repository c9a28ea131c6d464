import { Kysely, PostgresDialect, PostgresQueryCompiler, sql } from "kysely";
import pg from "pg";
import { hasCode, messageOf } from "../../exporters/format/errors.js";
import type { Logger } from "../log.js";
import { type Database, parseJsonColumns, toParameter } from "./database.js";
import type { Tables } from "./tables.js";

const CONNECT_TIMEOUT_MS = 10_000;
const DEADLOCK_ATTEMPTS = 8;

class Compiler extends PostgresQueryCompiler {
  protected override addParameter(value: unknown): void {
    super.addParameter(toParameter(value));
  }
}

class Dialect extends PostgresDialect {
  override createQueryCompiler(): Compiler {
    return new Compiler();
  }
}

/** A process that pauses inside a transaction loses its locks after `lockMs`, like its leases. */
export function openPostgres(url: string, lockMs: number, log: Logger): Database {
  const types = new pg.TypeOverrides();
  types.setTypeParser(pg.types.builtins.INT8, Number);
  types.setTypeParser(pg.types.builtins.NUMERIC, Number);
  const pool = new pg.Pool({
    connectionString: url,
    types,
    keepAlive: true,
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    idle_in_transaction_session_timeout: lockMs,
  });
  // Without listeners, a dropped connection would end the process.
  pool.on("error", (error) => log.warn({ error: messageOf(error) }, "ledger connection lost"));
  pool.on("connect", (client) => client.on("error", () => {}));
  const db = new Kysely<Tables>({ dialect: new Dialect({ pool }), plugins: [parseJsonColumns] });
  const strings = (values: readonly string[]) => sql`json_array_elements_text(${JSON.stringify(values)}::json)`;

  return {
    db,
    async transaction(work) {
      for (let attempt = 1; ; attempt++) {
        try {
          return await db.transaction().execute(work);
        } catch (error) {
          if (!hasCode(error, "40P01") || attempt === DEADLOCK_ATTEMPTS) throw error;
        }
      }
    },
    dialect: {
      name: "postgresql",
      bytes: "bytea",
      clustered: "",
      locked: (query) => query.forUpdate(),
      exclusive: async (held, subject) => {
        await sql`select pg_advisory_xact_lock(hashtext(${`handoff ${subject}`}))`.execute(held);
      },
      strings,
      among: (values) => sql`(select value from ${strings(values)})`,
      tuples: (values) => sql`jsonb_array_elements(${JSON.stringify(values)}::jsonb)`,
    },
  };
}
