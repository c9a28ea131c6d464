import pg from "pg";
import { Connection } from "./postgres-connection.js";

const LOOK_EVERY_MS = 500;
/** Shorter resumes work sooner after a cut, and opens a connection for more queries that are only slow. */
const SILENT_MS = 2000;
/** For the whole of an inquiry. A server that takes longer over one counts as unreachable. */
const INQUIRY_MS = 10_000;

/** A transfer that has been stuck for a minute does not count as work. */
const AT_WORK = `
  select pid from pg_stat_activity where pid = any($1) and (
    state_change > clock_timestamp() - interval '${SILENT_MS} ms' or (state not like 'idle%' and (
      wait_event_type is distinct from 'Client' or query_start > clock_timestamp() - interval '1 minute')))`;

interface Heard {
  bytes: number;
  /** When bytes last arrived. */
  at: number;
  /** When it was last known to be well, or to expect nothing. */
  wellAt: number;
}

/**
 * Ends connections that were cut without being closed, which TCP would take a quarter of an hour over. Silence alone
 * does not tell a cut from a slow query, so it asks the server, over a new connection, what the old ones are doing.
 */
export class SilenceWatch {
  readonly #config: pg.ClientConfig;
  readonly #heard = new Map<Connection, Heard>();
  readonly #timer = setInterval(() => this.#look(), LOOK_EVERY_MS).unref();
  #inquirer?: Connection;

  constructor(config: pg.ClientConfig) {
    this.#config = config;
  }

  add(connection: Connection): void {
    this.#heard.set(connection, { bytes: 0, at: performance.now(), wellAt: performance.now() });
    connection.once("end", () => this.#heard.delete(connection));
  }

  close(): void {
    clearInterval(this.#timer);
    this.#inquirer?.socket.destroy();
  }

  /** Those that have been waiting in silence for too long. */
  #silent(): Connection[] {
    const now = performance.now();
    for (const [{ socket, unanswered }, heard] of this.#heard) {
      if (socket.bytesRead !== heard.bytes) Object.assign(heard, { bytes: socket.bytesRead, at: now, wellAt: now });
      if (unanswered === 0) heard.wellAt = now;
    }
    return [...this.#heard].flatMap(([connection, { wellAt }]) => (now - wellAt >= SILENT_MS ? connection : []));
  }

  async #look(): Promise<void> {
    const suspects = this.#silent();
    if (suspects.length === 0 || this.#inquirer) return;
    let deadline: NodeJS.Timeout | undefined;
    try {
      const inquirer = new Connection(this.#config);
      this.#inquirer = inquirer;
      deadline = setTimeout(() => inquirer.socket.destroy(), INQUIRY_MS).unref();
      await this.#inquire(inquirer, suspects);
    } catch (error) {
      // A server that refuses is there, and may well be at work.
      if (!isRefusal(error)) this.#end(suspects);
    } finally {
      clearTimeout(deadline);
      this.#inquirer?.end().catch(() => {});
      this.#inquirer = undefined;
      for (const [connection, heard] of this.#heard)
        if (suspects.includes(connection)) heard.wellAt = performance.now();
    }
  }

  async #inquire(inquirer: Connection, suspects: Connection[]): Promise<void> {
    await inquirer.connect();
    // A pooler hides which of the server's processes has which query, and may keep even this one waiting.
    if (suspects.every(({ isDirect }) => isDirect === false)) return;
    await inquirer.identify();
    if (!inquirer.isDirect) return;
    const { rows } = await inquirer.ask(AT_WORK, [suspects.map(({ processID }) => processID)]);
    const ended = this.#end(suspects.filter(({ processID }) => !rows.some(({ pid }) => pid === processID)));
    if (ended.length === 0) return;
    // The server has not noticed either, and would keep their locks for a whole lease.
    const free =
      "select pg_terminate_backend(pid) from pg_stat_activity where pid = any($1) and xact_start is not null";
    await inquirer.ask(free, [ended.map(({ processID }) => processID)]).catch(() => {});
  }

  /** Ends those that are still silent, and every unused connection that the same cut may have caught. */
  #end(suspects: Connection[]): Connection[] {
    const cut = this.#silent().filter((connection) => suspects.includes(connection));
    if (cut.length === 0) return [];
    const since = performance.now() - SILENT_MS;
    const unused = [...this.#heard].flatMap(([other, { at }]) => (other.unanswered === 0 && at < since ? other : []));
    for (const { socket } of [...cut, ...unused]) socket.destroy(new Error("the connection went silent"));
    return cut;
  }
}

function isRefusal(error: unknown): boolean {
  return error instanceof pg.DatabaseError || (error as Error).cause instanceof pg.DatabaseError;
}
