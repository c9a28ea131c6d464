import { type Kysely, sql } from "kysely";
import type { Database, Db } from "../../ledger/database.js";
import type { Ledger } from "../../ledger/ledger.js";
import { migrate } from "../../ledger/migrations.js";
import { openSqlite } from "../../ledger/sqlite.js";

// Tables and columns are asked of the ledger itself, so that none that a migration adds can be left out.

type Row = Record<string, unknown>;
type Untyped = Kysely<Record<string, Row>>;

/** An operation's request or a hold's body can be megabytes long. An object's row is tiny, and there are millions. */
const rowsAtOnce = (table: string): number => (table === "objects" ? 2000 : 32);

/** Without its plugins, JSON stays the text that it is stored as. */
const untyped = (db: Db): Untyped => db.withoutPlugins() as unknown as Untyped;

async function tablesOf(sqlite: Db): Promise<string[]> {
  const { rows } = await sql<{ name: string }>`
    select name from sqlite_master where type = 'table' and name not like 'sqlite%'`.execute(sqlite);
  return rows.map(({ name }) => name);
}

async function replaceRows(to: Untyped, table: string, groups: AsyncIterable<Row[]>): Promise<void> {
  await to.deleteFrom(table).execute();
  for await (const rows of groups) await to.insertInto(table).values(rows).execute();
}

async function* postgresRows(from: Untyped, table: string): AsyncGenerator<Row[]> {
  await sql`declare copied no scroll cursor for select * from ${sql.table(table)}`.execute(from);
  for (;;) {
    const { rows } = await sql<Row>`fetch ${sql.lit(rowsAtOnce(table))} from copied`.execute(from);
    if (rows.length === 0) break;
    yield rows;
  }
  await sql`close copied`.execute(from);
}

async function* sqliteRows(from: Untyped, table: string): AsyncGenerator<Row[]> {
  const rows: Row[] = [];
  for await (const row of from.selectFrom(table).selectAll().stream()) {
    if (rows.push(row) === rowsAtOnce(table)) yield rows.splice(0);
  }
  if (rows.length > 0) yield rows;
}

/** Writes the ledger as of one instant to a new SQLite file, and opens that. No writer waits for it. */
export async function snapshotLedger(ledger: Ledger, file: string): Promise<Database> {
  if (ledger.dialect.name === "sqlite") {
    await sql`vacuum into ${file}`.execute(ledger.db);
    return openSqlite(file);
  }
  const snapshot = await openSqlite(file);
  try {
    await migrate(snapshot);
    await snapshot.transaction((to) =>
      ledger.db.transaction().execute(async (from) => {
        await sql`set transaction isolation level repeatable read, read only`.execute(from);
        for (const table of await tablesOf(to))
          await replaceRows(untyped(to), table, postgresRows(untyped(from), table));
        // PostgreSQL keeps only a base there, and SQLite goes on from it.
        await sql`update sequence set event = max(event, coalesce((select max(seq) from events), 0))`.execute(to);
      }),
    );
    return snapshot;
  } catch (error) {
    await snapshot.db.destroy();
    throw error;
  }
}

/** Replaces every row of `to`, which is in a transaction, with those of a backup's ledger. */
export async function loadLedger(backup: Db, to: Db): Promise<void> {
  for (const table of await tablesOf(backup)) await replaceRows(untyped(to), table, sqliteRows(untyped(backup), table));
}
