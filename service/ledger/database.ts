import type { Compilable, Kysely, KyselyPlugin, RawBuilder, SelectQueryBuilder } from "kysely";
import { HandoffError } from "../../common/errors.js";
import { JSON_COLUMNS, type Tables } from "./tables.js";

export type Db = Kysely<Tables>;

/** `atCommit` takes statements whose answers nobody needs. They are sent last, in order, with no wait for each. */
export type Work<T> = (db: Db, atCommit: (statements: Compilable[]) => void) => Promise<T>;

/** How events get their numbers. Numbers rise, and may have gaps. */
export interface Feed {
  /** The statement that comes before a transaction's events, and each one's number. */
  numbering(count: number): { first: RawBuilder<unknown>; numberOf(index: number): RawBuilder<number> };
  /** No event will ever appear at or below this number that a later query does not see. */
  end(db: Db): Promise<number>;
  /** How far the numbers have run ahead of the column `sequence.event`. */
  lead(db: Db): Promise<number>;
}

/** All that differs between SQLite and PostgreSQL. Every query is written once, against this. */
export interface Database {
  db: Db;
  /** Runs `work` again if it loses a race for locks, so `work` must have no effect outside the database. */
  transaction<T>(work: Work<T>): Promise<T>;
  dialect: {
    name: "sqlite" | "postgresql";
    /** The column type for raw bytes. */
    bytes: string;
    /** Ends a table that is best kept in the order of its primary key. */
    clustered: string;
    /** Keeps the selected rows from changing until the transaction ends. */
    locked<From extends keyof Tables, Row>(
      query: SelectQueryBuilder<Tables, From, Row>,
    ): SelectQueryBuilder<Tables, From, Row>;
    /** Makes transactions that name the same subject take turns. */
    exclusive(db: Db, subject: string): Promise<void>;
    /** A table with one `value` column, from one parameter: far cheaper than a parameter for each value. */
    strings(values: readonly string[]): RawBuilder<unknown>;
    /** The same as the right side of `in`. */
    among(values: readonly string[]): RawBuilder<string>;
    /** The same for tuples, whose fields are `value ->> 0` and so on. */
    tuples(values: readonly unknown[][]): RawBuilder<unknown>;
    feed: Feed;
  };
}

/** Objects are stored as JSON text. NUL is refused here because only one of the databases could hold it. */
export function toParameter(value: unknown): unknown {
  if (typeof value === "string" && value.includes("\0")) {
    throw new HandoffError("invalid_request", "names and keys cannot contain NUL");
  }
  return typeof value === "object" && value !== null && !Buffer.isBuffer(value) ? JSON.stringify(value) : value;
}

export const parseJsonColumns: KyselyPlugin = {
  transformQuery: ({ node }) => node,
  async transformResult({ result }) {
    for (const column of Object.keys(result.rows[0] ?? {}).filter((name) => JSON_COLUMNS.has(name))) {
      for (const row of result.rows) {
        const text = row[column];
        if (typeof text === "string") row[column] = JSON.parse(text);
      }
    }
    return result;
  },
};
