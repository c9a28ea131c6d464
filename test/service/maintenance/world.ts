import { createHash } from "node:crypto";
import { readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { sql } from "kysely";
import { packKey } from "../../../exporters/catalog.js";
import { labelled, sha256 } from "../../../exporters/format/digest.js";
import { unpack } from "../../../exporters/format/pack.js";
import { type Entry, encodeNode } from "../../../exporters/format/tree.js";
import type { Seams } from "../../../service/app/assembly.js";
import type { Actor, Service } from "../../../service/app/service.js";
import type { Stack } from "../../support/servers.js";
import { operator, type ServiceOptions, shortcuts, startService } from "../../support/service.js";

export const actorOf = (tenant: string, name = "operator"): Actor => ({ ...operator, tenant, name });
export const reviewer = actorOf("default", "reviewer");
/** For cases in which the kind of ledger and store plays no part. */
export const embedded = { env: async () => ({}) as Record<string, string> };
export const HOUR_MS = 3_600_000;
/** Actions can then count their runs in a file outside the workspace. */
const UNCONFINED = { environments: { local: { adapter: "local", isolation: "none" } } };

/** Incompressible text that is the same for the same seed. */
export const noise = (seed: string, size: number) =>
  createHash("shake256", { outputLength: size }).update(seed).digest().toString("latin1");

export type Files = Record<string, string>;

/** Uploads a tree as a client does, and returns its root node. */
export async function upload(service: Service, files: Files, actor = operator) {
  const staging = service.content(actor).stage();
  const folder = async (inner: [string, string][]) => {
    const entries: Entry[] = [];
    for (const name of new Set(inner.map(([path]) => path.split("/")[0] as string))) {
      const text = inner.find(([path]) => path === name)?.[1];
      if (text !== undefined) {
        const file = await staging.addFile(Readable.from([Buffer.from(text, "latin1")]));
        entries.push({ type: "file", name, mode: 0o644, mtime: 1, ...file });
        continue;
      }
      const below = inner.filter(([path]) => path.startsWith(`${name}/`));
      const ref = await folder(below.map(([path, text]) => [path.slice(name.length + 1), text]));
      entries.push({ type: "folder", name, mode: 0o755, mtime: 1, ...ref });
    }
    const { ref, bytes } = encodeNode(entries);
    await staging.addNode(ref.node, bytes);
    return ref;
  };
  const { node } = await folder(Object.entries(files));
  await staging.finish();
  return labelled(node);
}

/** Stops named ledger writes, or crashes around any effect. */
export function interrupter() {
  type Point = { name: string; when: "before" | "after"; reach(): void; resumed: Promise<void> };
  const points: Point[] = [];
  let countdown = Infinity;
  const passing = async (name: string, when: Point["when"]) => {
    if (/^(gc|scrub|rebuild|pack|journal|store|workspace)\./.test(name) && --countdown < 0) throw new Error("crash");
    const point = points.find((point) => point.name === name && point.when === when);
    if (!point) return;
    points.splice(points.indexOf(point), 1);
    point.reach();
    await point.resumed;
  };
  const around = async <T>(name: string, effect: () => Promise<T>) => {
    await passing(name, "before");
    const result = await effect();
    await passing(name, "after");
    return result;
  };
  const seams: Seams = {
    aroundWrite: around,
    store: (store) => ({
      location: store.location,
      create: (key, bytes) => around(`store.create ${key.split("/")[0]}`, () => store.create(key, bytes)),
      delete: (key) => around(`store.delete ${key.split("/")[0]}`, () => store.delete(key)),
      read: (key, range) => around(`read ${key.split("/")[0]}`, () => store.read(key, range)),
      size: (key) => store.size(key),
      list: (prefix, after) => store.list(prefix, after),
      close: () => store.close(),
    }),
  };
  return {
    seams,
    /** Holds the next effect of this name until `resume`. */
    pause(when: Point["when"], name: string) {
      let [reach, resume] = [() => {}, () => {}];
      const reached = new Promise<void>((resolve) => (reach = resolve));
      points.push({ name, when, reach, resumed: new Promise<void>((resolve) => (resume = resolve)) });
      return { reached, resume };
    },
    /** Whether `work` was stopped, as if its process had died, at this point before or after an effect. */
    async crashing(point: number, work: () => Promise<unknown>) {
      countdown = point;
      await work().catch((error) => {
        if (error.message !== "crash") throw error;
      });
      const crashed = countdown < 0;
      countdown = Infinity;
      return crashed;
    },
  };
}

const TABLES =
  `meta sequence workspaces versions operations checks logs holds resolutions sandboxes packs objects events
  journal tombstones apiKeys mergeBases carried`.split(/\s+/);

export type Backup = Record<string, Record<string, unknown>[]>;

/** A service with what tests of maintenance need: pauses, a clock, and ways to look into and harm its state. */
export async function startWorld(stack: Pick<Stack, "env">, options: ServiceOptions = {}) {
  const faults = interrupter();
  const clock = { aheadMs: 0 };
  const seams = { ...faults.seams, now: () => Date.now() + clock.aheadMs, ...options.seams };
  const started = await startService({
    config: UNCONFINED,
    ...options,
    env: options.env ?? (await stack.env()),
    seams,
  });
  const { service, home } = started;
  const { ledger, store } = service.context;

  const keys = async (prefix = "") => {
    const found: string[] = [];
    for await (const { key } of store.list(prefix)) found.push(key);
    return found;
  };
  const overwrite = async (key: string, bytes: Buffer) => {
    await store.delete(key);
    await store.create(key, bytes);
  };
  const flip = async (key: string, at: number) => {
    const bytes = (await store.read(key)) as Buffer;
    bytes.writeUInt8(bytes.readUInt8(at) ^ 1, at);
    await overwrite(key, bytes);
  };
  const copyOf = async (digest: string, tenant = "default") => {
    const copy = (await service.context.content(tenant).sound([digest])).get(digest);
    if (!copy) throw new Error(`there is no sound copy of ${digest}`);
    return { ...copy, key: packKey(tenant, copy.packId) };
  };
  const backUp = async () => {
    const backup: Backup = {};
    await ledger.write("backup", async ({ db }) => {
      for (const table of TABLES)
        backup[table] = (await sql<never>`select * from ${sql.table(table)}`.execute(db)).rows;
    });
    return backup;
  };

  return {
    ...started,
    ...faults,
    clock,
    keys,
    overwrite,
    flip,
    backUp,
    copyOf,
    packOf: (text: string, tenant?: string) => copyOf(sha256(Buffer.from(text, "latin1")), tenant),
    /** Flips a bit in the block that holds this text, and returns the pack's key. */
    async rot(text: string) {
      const { key, position, offset, codec } = await copyOf(sha256(Buffer.from(text, "latin1")));
      await flip(key, position + (codec === "none" ? offset : 0));
      return key;
    },
    gc: (graceSeconds = 0, dryRun = false) => service.maintenance.gc({ graceSeconds, dryRun }),
    scrub: (sample = 1) => service.maintenance.scrub({ sample }),
    retain: (workspace: string, retention: object) => service.workspaces.put(operator, workspace, { retention }),
    async push(workspace: string, files: Files, actor = operator) {
      const tree = await upload(service, files, actor);
      const done = await shortcuts(service, actor).run(workspace, {
        kind: "import",
        tree,
        mode: "replace",
        overwrite: true,
      });
      if (done.state !== "completed") throw new Error(`the import is ${done.state}: ${done.error?.message}`);
      return done;
    },
    async versions(workspace: string) {
      return (await service.workspaces.versions(operator, workspace, {})).items.map(({ version }) => version).reverse();
    },
    /** Every key and value in the store, with packs decoded. */
    async storeText() {
      const parts: Buffer[] = [];
      for (const key of await keys()) {
        const bytes = (await store.read(key)) as Buffer;
        parts.push(Buffer.from(key), ...(key.startsWith("packs/") ? (await unpack(bytes)).values() : [bytes]));
      }
      return Buffer.concat(parts).toString("latin1");
    },
    /** Every row, and with SQLite every byte of its files. */
    async ledgerText() {
      const files = ["ledger.db", "ledger.db-wal"].map((name) => readFile(join(home, name), "latin1").catch(() => ""));
      return JSON.stringify(await backUp()) + (await Promise.all(files)).join("");
    },
    /** A script that counts its runs, and the count. */
    counted(name: string) {
      const file = join(home, `runs-${name}`);
      return { tick: `echo >> ${file}`, runs: async () => (await readFile(file, "utf8").catch(() => "")).length };
    },
    /** A script that waits, and the way to let it go on. */
    gate(name: string) {
      const file = join(home, `gate-${name}`);
      return { wait: `until [ -e ${file} ]; do sleep 0.02; done`, open: () => writeFile(file, "") };
    },
    stack,
  };
}

export type World = Awaited<ReturnType<typeof startWorld>>;

/** Closes the service, and opens another on the same store with no ledger, or with a backup of it. */
export async function loseLedger(world: World, backup?: Backup, options: ServiceOptions = {}) {
  await world.service.close();
  for (const suffix of ["", "-wal", "-shm"]) await rm(join(world.home, `ledger.db${suffix}`), { force: true });
  const env = { ...world.env, HANDOFF_DATABASE_URL: (await world.stack.env()).HANDOFF_DATABASE_URL };
  if (backup) {
    const { service } = await startService({ env, worker: false });
    await service.context.ledger.write("restore", async ({ db }) => {
      for (const table of TABLES) {
        await sql`delete from ${sql.table(table)}`.execute(db);
        for (const row of backup[table] ?? [])
          await db
            .insertInto(table as "meta")
            .values(row as never)
            .execute();
      }
    });
    await service.close();
  }
  return startWorld(world.stack, { env, ...options });
}
