import {
  CompiledQuery,
  type DatabaseConnection,
  Kysely,
  PostgresDialect,
  PostgresDriver,
  type PostgresPool,
  type PostgresPoolClient,
  PostgresQueryCompiler,
  sql,
} from "kysely";
import pg from "pg";
import { hasCode, messageOf } from "../../common/errors.js";
import type { Logger } from "../app/log.js";
import { type Database, parseJsonColumns, toParameter } from "./database.js";
import { queryFailed, unavailable } from "./postgres-errors.js";
import type { Tables } from "./tables.js";

const CONNECT_TIMEOUT_MS = 10_000;
/** Without probes, a query to a server that has vanished would wait for hours. */
const KEEP_ALIVE_MS = 10_000;
const DEADLOCK_ATTEMPTS = 8;

class Compiler extends PostgresQueryCompiler {
  protected override addParameter(value: unknown): void {
    super.addParameter(toParameter(value));
  }
}

/**
 * Nothing outlives a transaction, neither a setting nor a lock, so a pooler may give each one another connection.
 * The limit travels with `begin`, which costs no round trip and leaves no moment without it.
 */
class Driver extends PostgresDriver {
  readonly #begin: CompiledQuery;

  constructor(pool: PostgresPool, lockMs: number) {
    super({ pool });
    this.#begin = CompiledQuery.raw(`begin; set local idle_in_transaction_session_timeout = ${lockMs}`);
  }

  override async beginTransaction(connection: DatabaseConnection): Promise<void> {
    await connection.executeQuery(this.#begin);
  }
}

class Dialect extends PostgresDialect {
  constructor(
    private readonly pool: PostgresPool,
    private readonly lockMs: number,
  ) {
    super({ pool });
  }

  override createDriver(): Driver {
    return new Driver(this.pool, this.lockMs);
  }

  override createQueryCompiler(): Compiler {
    return new Compiler();
  }
}

/** When the driver gives up a login, as for want of a password, it leaves the server waiting for a minute. */
class Client extends pg.Client {
  constructor(config?: pg.ClientConfig) {
    super(config);
    this.connection.on("error", () => this.connection.stream.destroy());
  }
}

/** The driver takes these modes as `verify-full`, and says so in a notice of many lines amid the JSON logs. */
function withPlainSslMode(url: string): string {
  if (url.includes("uselibpqcompat=true")) return url;
  return url.replace(/([?&]sslmode=)(prefer|require|verify-ca)(?=&|$)/, "$1verify-full");
}

/** Gives an outage its own code, so that callers wait it out instead of reporting a bug. */
function namingOutages(pool: pg.Pool): PostgresPool {
  return {
    async connect() {
      // A bad URL or an unreadable certificate file throws at once.
      const client = await (async () => pool.connect())().catch(unavailable);
      const query = (text: string, parameters: unknown[]) => client.query(text, parameters).catch(queryFailed);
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
    connectionString: withPlainSslMode(url),
    types,
    Client,
    keepAlive: true,
    keepAliveInitialDelayMillis: KEEP_ALIVE_MS,
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
  });
  // Without listeners, a dropped connection would end the process.
  pool.on("error", (error) => log.warn({ error: messageOf(error) }, "ledger connection lost"));
  pool.on("connect", (client) => client.on("error", () => {}));
  const db = new Kysely<Tables>({ dialect: new Dialect(namingOutages(pool), lockMs), plugins: [parseJsonColumns] });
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
