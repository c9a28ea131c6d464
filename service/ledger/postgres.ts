import {
  type Compilable,
  Kysely,
  PostgresDialect,
  type PostgresPool,
  type PostgresPoolClient,
  PostgresQueryCompiler,
  sql,
} from "kysely";
import pg from "pg";
import { hasCode, messageOf } from "../../common/errors.js";
import type { Logger } from "../app/log.js";
import { type Database, type Db, parseJsonColumns, toParameter, type Work } from "./database.js";
import { Connection } from "./postgres-connection.js";
import { unavailable } from "./postgres-errors.js";
import { postgresFeed } from "./postgres-feed.js";
import { SilenceWatch } from "./postgres-silence.js";
import type { Tables } from "./tables.js";

const CONNECT_TIMEOUT_MS = 10_000;
/** Behind a pooler only these probes notice a server that has vanished. */
const KEEP_ALIVE_MS = 10_000;
const DEADLOCK_ATTEMPTS = 8;

type Pooled = Connection & pg.PoolClient;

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

function queryingThrough(pool: PostgresPool): Db {
  return new Kysely<Tables>({ dialect: new Dialect({ pool }), plugins: [parseJsonColumns] });
}

function lent(connection: Connection, release: () => void): PostgresPoolClient {
  // Kysely's other form of `query` takes a cursor, which this dialect is not set up for.
  return { query: connection.ask.bind(connection) as unknown as PostgresPoolClient["query"], release };
}

/** The driver takes these modes as `verify-full`, and says so in a notice of many lines amid the JSON logs. */
function withPlainSslMode(url: string): string {
  if (url.includes("uselibpqcompat=true")) return url;
  return url.replace(/([?&]sslmode=)(prefer|require|verify-ca)(?=&|$)/, "$1verify-full");
}

const ownQueries = new WeakMap<Connection, Db>();

function queriesOf(connection: Connection): Db {
  const known = ownQueries.get(connection);
  if (known) return known;
  const client = lent(connection, () => {});
  const db = queryingThrough({ connect: async () => client, end: async () => {} });
  ownQueries.set(connection, db);
  return db;
}

/**
 * Nothing outlives a transaction, neither a setting nor a lock, so a pooler may give each one another connection.
 * `begin` travels with the first query and `commit` with the last ones, so the locks that those take are held for no
 * round trip.
 */
async function transact<T>(connection: Connection, lockMs: number, work: Work<T>): Promise<T> {
  connection.socket.cork();
  process.nextTick(() => connection.socket.uncork());
  const begun = connection.ask(`begin; set local idle_in_transaction_session_timeout = ${lockMs}`);
  // Its failure is also that of the queries behind it.
  begun.catch(() => {});
  try {
    const last: Compilable[][] = [];
    const result = await work(queriesOf(connection), (statements) => last.push(statements));
    const compiled = last.flat().map((statement) => statement.compile());
    await begun;
    connection.socket.cork();
    // After a failure the server takes `commit` for a rollback.
    const sent = [...compiled.map((each) => connection.ask(each.sql, each.parameters)), connection.ask("commit")];
    connection.socket.uncork();
    await Promise.all(sent);
    return result;
  } catch (error) {
    await connection.ask("rollback").catch(() => connection.socket.destroy());
    // The cause, such as a pooler's refusal, says more than the lost connection that follows it.
    await begun;
    throw error;
  }
}

/** A process that pauses inside a transaction loses its locks after `lockMs`, like its leases. */
export function openPostgres(url: string, lockMs: number, log: Logger): Database {
  const types = new pg.TypeOverrides();
  types.setTypeParser(pg.types.builtins.INT8, Number);
  types.setTypeParser(pg.types.builtins.NUMERIC, Number);
  const config = {
    connectionString: withPlainSslMode(url),
    types,
    pipeline: true,
    keepAlive: true,
    keepAliveInitialDelayMillis: KEEP_ALIVE_MS,
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
  };
  const pool = new pg.Pool({ ...config, Client: Connection });
  const watch = new SilenceWatch(config);
  // Without a listener, a dropped connection would end the process.
  pool.on("error", (error) => log.warn({ error: messageOf(error) }, "ledger connection lost"));
  pool.on("connect", (client) => watch.add(client as Pooled));

  const connect = async (): Promise<Pooled> => {
    // A bad URL or an unreadable certificate file throws at once.
    const connection = (await (async () => pool.connect())().catch(unavailable)) as Pooled;
    await connection.identify().catch((error: unknown) => {
      connection.release(true);
      throw error;
    });
    return connection;
  };
  const giveBack = (connection: Pooled): void => connection.release(connection.socket.destroyed);
  const db = queryingThrough({
    connect: () => connect().then((connection) => lent(connection, () => giveBack(connection))),
    end: () => pool.end().finally(() => watch.close()),
  });
  const strings = (values: readonly string[]) => sql`json_array_elements_text(${JSON.stringify(values)}::json)`;

  return {
    db,
    async transaction(work) {
      for (let attempt = 1; ; attempt++) {
        const connection = await connect();
        try {
          return await transact(connection, lockMs, work);
        } catch (error) {
          if (!hasCode(error, "40P01") || attempt === DEADLOCK_ATTEMPTS) throw error;
        } finally {
          giveBack(connection);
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
      feed: postgresFeed,
    },
  };
}
