import { statfsSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import Sqlite from "better-sqlite3";
import {
  type BinaryOperationNode,
  type Compilable,
  Kysely,
  type LimitNode,
  type OperationNode,
  SqliteDialect,
  SqliteQueryCompiler,
  type SqliteStatement,
  sql,
  ValueNode,
} from "kysely";
import { LRUCache } from "lru-cache";
import type { ErrorCode } from "../../common/codes.js";
import { ownTurn } from "../../common/concurrency.js";
import { codeOf, HandoffError, messageOf } from "../../common/errors.js";
import { MIB } from "../../exporters/format/limits.js";
import { DISK_FULL_FIX } from "../app/disk.js";
import { type Database, type Feed, parseJsonColumns, toParameter } from "./database.js";
import type { Tables } from "./tables.js";

/** SQLite's own wait blocks the event loop, so it is kept short and repeated here instead. */
const BLOCKING_WAIT_MS = 100;
const LOCK_PATIENCE_MS = 60_000;
/** SQLite reports some writes to a full disk as I/O errors. With less room than this, that is what they were. */
const FULL_BELOW_BYTES = MIB;
/** In a large table each row has its own page, and SQLite copies its log into the file at this many pages. */
const MANY_ROWS = 1000;

function writtenOut(node: OperationNode, fits: (value: unknown) => boolean): OperationNode {
  return ValueNode.is(node) && fits(node.value) ? ValueNode.createImmediate(node.value) : node;
}

/** SQLite plans a statement again each time that its limit, or a partial index's flag, is bound. So those are written out. */
class Compiler extends SqliteQueryCompiler {
  protected override addParameter(value: unknown): void {
    super.addParameter(toParameter(value));
  }

  protected override visitLimit(node: LimitNode): void {
    super.visitLimit({ ...node, limit: writtenOut(node.limit, Number.isSafeInteger) });
  }

  protected override visitBinaryOperation(node: BinaryOperationNode): void {
    super.visitBinaryOperation({ ...node, rightOperand: writtenOut(node.rightOperand, (value) => value === 1) });
  }
}

class Dialect extends SqliteDialect {
  override createQueryCompiler(): Compiler {
    return new Compiler();
  }
}

/** Writers take turns anyway, so one counter is enough. */
const feed: Feed = {
  numbering: (count) => ({
    first: sql`update sequence set event = event + ${count}`,
    numberOf: (index) => sql`(select event from sequence) - ${count - index - 1}`,
  }),
  end: async (db) => (await db.selectFrom("sequence").select("event").executeTakeFirstOrThrow()).event,
  lead: async () => 0,
};

async function whenUnlocked<T>(attempt: () => T | Promise<T>): Promise<T> {
  for (const deadline = Date.now() + LOCK_PATIENCE_MS; ; await sleep(Math.random() * 10)) {
    try {
      return await attempt();
    } catch (error) {
      if (!codeOf(error)?.startsWith("SQLITE_BUSY") || Date.now() > deadline) throw error;
    }
  }
}

function isFull(folder: string): boolean {
  try {
    const { bavail, bsize } = statfsSync(folder);
    return bavail * bsize < FULL_BELOW_BYTES;
  } catch {
    return false;
  }
}

/** Gives a fault of the disk or of the file a code of its own, so that it does not pass for a bug. */
function nameFault(cause: unknown, file: string): unknown {
  const [, kind] = /^SQLITE_(FULL|IOERR|CANTOPEN|READONLY|CORRUPT|NOTADB)/.exec(codeOf(cause) ?? "") ?? [];
  const named = (code: ErrorCode, fix: string): HandoffError =>
    new HandoffError(code, `cannot use the ledger ${file}: ${messageOf(cause)}. ${fix}.`, { cause, details: { fix } });
  if (!kind) return cause;
  if (kind === "CORRUPT" || kind === "NOTADB") {
    return named("ledger_corrupt", "Move the ledger's files out of HANDOFF_HOME, then run `handoff rebuild`");
  }
  if (kind === "FULL" || isFull(dirname(file))) return named("disk_full", DISK_FULL_FIX);
  return named("ledger_unavailable", "Check its disk, and that this user may write to it and to its folder");
}

export async function openSqlite(file: string): Promise<Database> {
  const naming = <T>(work: () => T): T => {
    try {
      return work();
    } catch (error) {
      throw nameFault(error, file);
    }
  };
  const connection = naming(() => new Sqlite(file, { timeout: BLOCKING_WAIT_MS }));
  const configure = (): void => {
    connection.pragma("journal_mode = WAL");
    // A commit that a power cut undid could let an action start twice.
    connection.pragma("synchronous = FULL");
    // Deleted tenants must not linger in free pages.
    connection.pragma("secure_delete = ON");
  };
  await whenUnlocked(() => naming(configure)).catch((error: unknown) => {
    connection.close();
    throw error;
  });
  const statements = new LRUCache<string, SqliteStatement>({
    max: 500,
    memoMethod(text) {
      const statement = naming(() => connection.prepare(text));
      return {
        reader: statement.reader,
        all: (parameters) => naming(() => statement.all(parameters)),
        run: (parameters) => naming(() => statement.run(parameters)),
        iterate: (parameters) => statement.iterate(parameters),
      };
    },
  });
  const database = { prepare: (text: string) => statements.memo(text), close: () => connection.close() };
  const db = new Kysely<Tables>({ dialect: new Dialect({ database }), plugins: [parseJsonColumns] });
  const each = (values: readonly unknown[]) => sql`json_each(${JSON.stringify(values)})`;
  const changedRows = (): number =>
    (statements.memo("select total_changes() as total").all([]) as [{ total: number }])[0].total;
  /** Syncing many pages and then copying them from the log each block the event loop, so they get a turn apiece. */
  const commitInSteps = async (): Promise<void> => {
    await ownTurn();
    const checkpointPages = connection.pragma("wal_autocheckpoint", { simple: true });
    connection.pragma("wal_autocheckpoint = 0");
    try {
      naming(() => connection.exec("commit"));
    } finally {
      connection.pragma(`wal_autocheckpoint = ${checkpointPages}`);
    }
    await ownTurn();
    try {
      connection.pragma("wal_checkpoint(passive)");
    } catch {
      // The commit stands, and a later one copies its pages.
    }
    await ownTurn();
  };

  return {
    db,
    transaction: (work) =>
      whenUnlocked(() =>
        db.connection().execute(async (held) => {
          // Taking the write lock first makes every row lock unnecessary.
          naming(() => connection.exec("begin immediate"));
          try {
            const changedBefore = changedRows();
            const last: Compilable[][] = [];
            const result = await work(held, (statements) => last.push(statements));
            for (const statement of last.flat()) await held.executeQuery(statement);
            if (changedRows() - changedBefore < MANY_ROWS) naming(() => connection.exec("commit"));
            else await commitInSteps();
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
      feed,
    },
  };
}
