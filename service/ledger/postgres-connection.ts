import type { Socket } from "node:net";
import pg from "pg";
import { queryFailed } from "./postgres-errors.js";

/** The server keeps a plan for each, in every connection. */
const MAX_PREPARED = 512;
const LARGE_VALUE_LENGTH = 32 * 1024;
/** These can meet a table that has grown a thousandfold in a minute, so a plan from before that will not do. */
const PLANNED_AFRESH = /json|"objects"|pg_locks/;

/** While it receives the values of a statement that it has already planned, the server looks idle, as after a cut. */
function isLarge(value: unknown): boolean {
  return (typeof value === "string" || Buffer.isBuffer(value)) && value.length > LARGE_VALUE_LENGTH;
}

const names = new Map<string, string>();

function nameOf(text: string): string | undefined {
  if (!names.has(text) && names.size < MAX_PREPARED && !PLANNED_AFRESH.test(text)) names.set(text, `h${names.size}`);
  return names.get(text);
}

/** One connection to PostgreSQL, or to a pooler in front of it. */
export class Connection extends pg.Client {
  /** The server's process, as the other end named it. */
  declare readonly processID: number;
  /** How many queries are waiting for their answers. */
  unanswered = 0;
  /** Whether the other end is the server itself. A pooler makes its process number up. */
  isDirect?: boolean;

  constructor(config?: pg.ClientConfig) {
    super(config);
    // When the driver gives up a login, as for want of a password, it leaves the server waiting for a minute.
    this.connection.on("error", () => this.socket.destroy());
    // Without a listener, a dropped connection would end the process.
    this.on("error", () => {});
  }

  get socket(): Socket {
    return this.connection.stream as Socket;
  }

  /** An outage gets its own code, so that callers wait it out instead of reporting a bug. */
  async ask<Row extends pg.QueryResultRow>(
    text: string,
    values: readonly unknown[] = [],
  ): Promise<pg.QueryResult<Row>> {
    // Planning is about half of the server's work. A pooler may give the next transaction a server without the plan.
    const name = this.isDirect && values.length > 0 && !values.some(isLarge) ? nameOf(text) : undefined;
    this.unanswered++;
    try {
      return await this.query<Row>({ name, text, values: values as unknown[] });
    } catch (error) {
      return queryFailed(error);
    } finally {
      this.unanswered--;
    }
  }

  async identify(): Promise<void> {
    this.isDirect ??= (await this.ask("select pg_backend_pid() as pid")).rows[0]?.pid === this.processID;
  }
}
