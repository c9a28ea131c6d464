import { setTimeout as sleep } from "node:timers/promises";
import Sqlite from "better-sqlite3";
import { Kysely, SqliteDialect, SqliteQueryCompiler, sql } from "kysely";
import { LRUCache } from "lru-cache";
import { codeOf } from "../../exporters/format/errors.js";
import { type Database, parseJsonColumns, toParameter } from "./database.js";
import type { Tables } from "./tables.js";

/** SQLite's own wait blocks the event loop, so it is kept short and repeated here instead. */
const BLOCKING_WAIT_MS = 100;
const LOCK_PATIENCE_MS = 60_000;

class Compiler extends SqliteQueryCompiler {
  protected override addParameter(value: unknown): void {
    super.addParameter(toParameter(value));
  }
}

class Dialect extends SqliteDialect {
  override createQueryCompiler(): Compiler {
    return new Compiler();
  }
}

async function whenUnlocked<T>(attempt: () => T | Promise<T>): Promise<T> {
  for (const deadline = Date.now() + LOCK_PATIENCE_MS; ; await sleep(Math.random() * 10)) {
    try {
      return await attempt();
    } catch (error) {
      if (!codeOf(error)?.startsWith("SQLITE_BUSY") || Date.now() > deadline) throw error;
    }
  }
}

export async function openSqlite(file: string): Promise<Database> {
  const connection = new Sqlite(file, { timeout: BLOCKING_WAIT_MS });
  await whenUnlocked(() => {
    connection.pragma("journal_mode = WAL");
    // A commit that a power cut undid could let an action start twice.
    connection.pragma("synchronous = FULL");
    // Deleted tenants must not linger in free pages.
    connection.pragma("secure_delete = ON");
  });
  const statements = new LRUCache<string, Sqlite.Statement>({
    max: 500,
    memoMethod: (text) => connection.prepare(text),
  });
  const database = { prepare: (text: string) => statements.memo(text), close: () => connection.close() };
  const db = new Kysely<Tables>({ dialect: new Dialect({ database }), plugins: [parseJsonColumns] });
  const each = (values: readonly unknown[]) => sql`json_each(${JSON.stringify(values)})`;

  return {
    db,
    transaction: (work) =>
      whenUnlocked(() =>
        db.connection().execute(async (held) => {
          // Taking the write lock first makes every row lock unnecessary.
          connection.exec("begin immediate");
          try {
            const result = await work(held);
            connection.exec("commit");
            return result;
          } finally {
            if (connection.inTransaction) connection.exec("rollback");
          }
        }),
      ),
    dialect: {
      name: "sqlite",
      bytes: "blob",
      clustered: "without rowid",
      locked: (query) => query,
      exclusive: async () => {},
      strings: each,
      among: (values) => sql`(select value from ${each(values)})`,
      tuples: each,
    },
  };
}
