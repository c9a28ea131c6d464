// Writes test/fixtures/format-N for the present store format: `node scripts/build.mjs && npx tsx scripts/format-fixture.ts`.
// Once a format is released its fixture never changes, since it is what later releases are tested against.
import { cp, mkdir, mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { homedir, hostname, tmpdir } from "node:os";
import { join } from "node:path";
import { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import Sqlite from "better-sqlite3";
import { removeTree } from "../exporters/directory/remove.js";
import { labelled } from "../exporters/format/digest.js";
import { unpack } from "../exporters/format/pack.js";
import { encodeNode } from "../exporters/format/tree.js";
import type { SandboxAdapter } from "../sandbox-adapters/adapter.js";
import { type OperationInput, operationRequest } from "../service/api/requests.js";
import { openService } from "../service/app/open.js";
import type { Actor, Service } from "../service/app/service.js";
import { rotateSigningKey } from "../service/attestations/signing-keys.js";
import { STORE_FORMAT } from "../service/ledger/records.js";
import { setQuotas } from "../service/tenants/tenants.js";
import { recordUsage } from "../service/tenants/usage.js";
import { historyOf } from "../test/service/maintenance/history.js";

/** What the fixture says instead of the folder in which it was made. */
const SHOWN_HOME = "/srv/handoff";
const PATIENTLY = { seconds: 100 };
const author: Actor = { tenant: "default", name: "author", role: "operator", local: true };
const reviewer: Actor = { ...author, name: "reviewer" };

const ODD_FILES = String.raw`
  mkdir -p src/deep empty
  printf 'print("hello")\n' > src/deep/main.py
  printf '#!/bin/sh\n' > run.sh; chmod 755 run.sh
  : > nothing
  ln -s src/deep/main.py link; ln -s /nowhere dangling
  printf latin > "$(printf 'caf\351')"
  printf mark > "$(printf '\357\277\275')"
  printf face > "$(printf '\360\237\230\200')"
  printf lines > "$(printf 'two\nlines "quoted" \\ %%')"
  for word in one two three; do yes $word | head -c 3500000; done > large.txt
  touch -t 200109090146 run.sh
  echo to stdout; echo to stderr >&2`;

async function play(service: Service): Promise<void> {
  const { operations, workspaces, holds, sandboxes, maintenance } = service;
  const settle = async (id: string, state: string) => {
    const operation = await operations.get(author, id, PATIENTLY);
    if (operation.state !== state) throw new Error(`${id} is ${operation.state}: ${operation.error?.message}`);
    return operation;
  };
  const run = async (workspace: string, request: OperationInput, state = "completed", key?: string, actor = author) => {
    const { id } = (await operations.submit(actor, workspace, operationRequest.parse(request), key)).operation;
    return actor === author ? settle(id, state) : operations.get(actor, id, PATIENTLY);
  };
  const importing = async (name: string, text: string, actor = author) => {
    const staging = service.content(actor).stage();
    const file = await staging.addFile(Readable.from([Buffer.from(text)]));
    const { ref, bytes } = encodeNode([{ type: "file", name, mode: 0o644, mtime: 1e15, ...file }]);
    await staging.addNode(ref.node, bytes);
    await staging.finish();
    return { kind: "import" as const, tree: labelled(ref.node), overwrite: true };
  };

  await workspaces.put(author, "short", { retention: { keepVersions: 1 } });
  for (const text of ["pruned", "kept"]) await run("short", await importing("note", text));
  await run("deleted", await importing("note", "deleted"));
  await maintenance.deleteWorkspace(author, "deleted");

  await workspaces.put(author, "site", { exclude: ["tmp/"] });
  await run("site", await importing("README", "first\n"));
  const command = ["sh", "-ec", ODD_FILES];
  const built = await run("site", { kind: "exec", command, outputs: [{ path: "src" }] }, "completed", "build-1");
  await operations.review(reviewer, built.id, { verdict: "accept" });
  await maintenance.gc({ dryRun: false, graceSeconds: 0 });

  const write = { kind: "write", path: "README", content: "second\n", overwrite: true, requireApproval: true } as const;
  const asked = await run("site", write, "awaiting_approval");
  await operations.approve(reviewer, asked.id, { digest: asked.operationDigest as string });
  await settle(asked.id, "completed");
  await run("site", { kind: "copy", source: "run.sh", destination: "copy.sh" });
  await run("site", { kind: "move", source: "copy.sh", destination: "moved.sh" });
  await run("site", { kind: "delete", path: "moved.sh" });
  await run("site", { kind: "exec", command: ["sh", "-c", "echo half > draft; exit 3"] }, "failed");
  await workspaces.fork(author, "site", { name: "fork", version: 2 });
  await run("fork", { kind: "revert", version: 0 });
  await workspaces.fork(author, "site", { name: "merged" });
  await run("merged", await importing("feature", "from a fork\n"));
  await run("site", { kind: "merge", from: { workspace: "merged" } });
  for (const task of ["abandoned", "undecided"]) {
    const request = { ...(await importing("README", `${task}\n`)), overwrite: false, baseVersion: 1, task };
    const held = await run("site", request, "held");
    if (task === "abandoned") await holds.abandon(author, held.id, {});
  }
  await run("merged", { kind: "edit", path: "feature", edits: [{ old: "a fork", new: "an edit" }] });
  await run("merged", { kind: "patch", patch: "--- a/feature\n+++ /dev/null\n@@ -1 +0,0 @@\n-from an edit\n" });
  await workspaces.put(author, "tools", { carry: ["node_modules/", "~/.gitconfig"] });
  await run("tools", {
    kind: "exec",
    command: ["sh", "-ec", "mkdir node_modules; echo a > node_modules/a; echo b > ~/.gitconfig"],
  });
  await run("served", { kind: "start", name: "echo", command: ["tee", "heard"], restart: true });
  await run("served", { kind: "input", process: "echo", content: "hello\n" });
  await run("served", { kind: "exec", command: ["cat"], stdin: { content: "piped\n" } });
  await service.tags.put(author, "site", "stable", { version: 1, move: false });
  await service.tags.put(author, "site", "stable", { version: 2, move: true });
  await service.tags.put(author, "site", "removed", { version: "head", move: false });
  await service.tags.delete(author, "site", "removed");
  await run("app", { kind: "import", from: { workspace: "site", version: "stable", path: "src" }, prefix: "vendor" });
  await rotateSigningKey(service.context);
  // A private key is no part of the format, and must not be published with the fixture.
  await service.context.ledger.db.updateTable("signingKeys").set({ privateKey: null }).execute();
  const other = { ...author, tenant: "acme" };
  await run("site", await importing("README", "first\n", other), "completed", undefined, other);
  for (const { id } of (await sandboxes.list(author, {})).items) await sandboxes.replace(author, id, PATIENTLY);
  await setQuotas(service.context, author, "acme", { maxBytes: 2 ** 40, maxQueued: 100 });
  await recordUsage(service.context);
  await service.context.journal.flushAll();
}

/** `target`, with each member replaced by what `change` makes of it. */
function wrapped<T extends object>(target: T, change: (name: string | symbol, member: unknown) => unknown): T {
  return new Proxy(target, {
    get(_, name) {
      const member = target[name as keyof T];
      return change(name, typeof member === "function" ? member.bind(target) : member);
    },
  });
}

/** Keeps the real home out of the handles that the ledger records. */
function disguised(adapter: SandboxAdapter, home: string): SandboxAdapter {
  const moved = <T>(handle: T, from: string, to: string): T => JSON.parse(JSON.stringify(handle).replaceAll(from, to));
  return wrapped(adapter, (name, member) => {
    if (typeof member !== "function") return member;
    if (name === "create") return async (...given: unknown[]) => moved(await member(...given), home, SHOWN_HOME);
    if (!["inspect", "start", "stop", "destroy", "call"].includes(String(name))) return member;
    return (handle: unknown, ...rest: unknown[]) => member(moved(handle, SHOWN_HOME, home), ...rest);
  });
}

async function assertAnonymous(folder: string, home: string): Promise<void> {
  const telling = [home, `${tmpdir()}/handoff`, `${homedir()}/`, process.cwd(), `${hostname()} `];
  for (const entry of await readdir(folder, { recursive: true, withFileTypes: true })) {
    if (!entry.isFile()) continue;
    const bytes = await readFile(join(entry.parentPath, entry.name));
    const parts = entry.name.startsWith("pk_") ? [...(await unpack(bytes)).values()] : [bytes];
    const found = telling.find((text) => parts.some((part) => part.includes(text)));
    if (found) throw new Error(`${entry.name} names ${found}`);
  }
}

const fixture = fileURLToPath(new URL(`../test/fixtures/format-${STORE_FORMAT}`, import.meta.url));
const home = await mkdtemp(join(tmpdir(), "handoff-fixture-"));
try {
  const config = join(home, "config.json");
  await writeFile(config, JSON.stringify({ environments: { local: { adapter: "local", isolation: "none" } } }));
  const service = await openService(
    { env: { PATH: process.env.PATH, HANDOFF_HOME: home, HANDOFF_CONFIG: config } },
    {
      adapter: async (open) => disguised(await open(), home),
      store: (store) => wrapped(store, (name, member) => (name === "location" ? `${SHOWN_HOME}/store` : member)),
    },
  );
  let expected: object;
  try {
    await service.startWorker();
    await play(service);
    expected = { default: await historyOf(service), acme: await historyOf(service, "acme") };
  } finally {
    await service.close();
  }

  await rm(fixture, { recursive: true, force: true });
  await mkdir(fixture, { recursive: true });
  await cp(join(home, "store"), join(fixture, "store"), {
    recursive: true,
    filter: (path) => !path.endsWith("+staging"),
  });
  const ledger = new Sqlite(join(home, "ledger.db"));
  ledger.exec("pragma journal_mode = delete; pragma page_size = 1024; vacuum");
  ledger.close();
  await cp(join(home, "ledger.db"), join(fixture, "ledger.db"));
  await writeFile(join(fixture, "expected.json"), `${JSON.stringify(expected, null, 1)}\n`);
  await writeFile(join(fixture, ".gitattributes"), "* -text linguist-generated\n");
  await assertAnonymous(fixture, home);
} finally {
  await removeTree(home);
}
