import {
  Kysely,
  PostgresDialect,
  type PostgresPool,
  type PostgresPoolClient,
  PostgresQueryCompiler,
  sql,
} from "kysely";
import pg from "pg";
import { HandoffError, hasCode, messageOf } from "../../exporters/format/errors.js";
import type { Logger } from "../log.js";
import { type Database, parseJsonColumns, toParameter } from "./database.js";
import type { Tables } from "./tables.js";

const CONNECT_TIMEOUT_MS = 10_000;
/** Without probes, a query to a server that has vanished would wait for hours. */
const KEEP_ALIVE_MS = 10_000;
const DEADLOCK_ATTEMPTS = 8;
/** Connection faults, shutdown and start-up, too many clients, and a transaction that was idle for too long. */
const OUTAGE_STATES = /^(08|57P|53300|25P03)/;
const FIX = "Check that PostgreSQL is running, and that HANDOFF_DATABASE_URL leads to it";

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

/** Whatever the driver throws without an answer from the server is a fault of the connection. */
function nameOutage(cause: unknown): never {
  if (cause instanceof pg.DatabaseError && !OUTAGE_STATES.test(cause.code ?? "")) throw cause;
  const message = `the ledger is unavailable: ${messageOf(cause)}. ${FIX}.`;
  throw new HandoffError("ledger_unavailable", message, { cause, details: { fix: FIX } });
}

/** Gives an outage its own code, so that callers wait it out instead of reporting a bug. */
function namingOutages(pool: pg.Pool): PostgresPool {
  return {
    async connect() {
      const client = await pool.connect().catch(nameOutage);
      const query = (text: string, parameters: unknown[]) => client.query(text, parameters).catch(nameOutage);
      // Kysely's other form of `query` takes a cursor, which this dialect is not set up for.
      return { query: query as unknown as PostgresPoolClient["query"], release: () => client.release() };
    },
    end: () => pool.end(),
  };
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
    keepAliveInitialDelayMillis: KEEP_ALIVE_MS,
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    idle_in_transaction_session_timeout: lockMs,
  });
  // Without listeners, a dropped connection would end the process.
  pool.on("error", (error) => log.warn({ error: messageOf(error) }, "ledger connection lost"));
  pool.on("connect", (client) => client.on("error", () => {}));
  const db = new Kysely<Tables>({ dialect: new Dialect({ pool: namingOutages(pool) }), plugins: [parseJsonColumns] });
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
