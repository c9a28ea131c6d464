import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { describe, expect, test } from "vitest";
import { HandoffClient } from "../../../service/client/client.js";
import { installCli, tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { signIn } from "../console/console.js";
import { damage, noise, shell, startApi } from "./api.js";

const HEAD = "/workspaces/w/versions/head";
const W = { workspace: "w" };

async function holding(files: Record<string, string | Buffer>) {
  const api = await startApi();
  await api.admin.importTar(shell("tar -cf - .", tempFolder(files)));
  const client = new HandoffClient({ url: api.url, apiKey: api.admin.key });
  const grep = async (pattern: string, options = {}, source = W) => {
    const lines = [];
    for await (const { path, line, text } of client.files.search(source, pattern, options)) {
      lines.push(`${path}:${line}:${text}`);
    }
    return lines;
  };
  return { ...api, client, grep };
}

describe.runIf(hasPrograms("git"))("beside git", () => {
  test("finds the lines that git grep finds in real source, whatever the size of a page", async () => {
    const { admin, grep } = await holding({});
    const folder = tempFolder();
    shell(`cp -R "${fileURLToPath(new URL("../../../exporters", import.meta.url))}" .; git init -q; git add .`, folder);
    await admin.importTar(shell("tar -cf - .", folder));
    const cases: [string, string[], object][] = [
      ["digest)", ["-F"], { limit: 7 }],
      ["^export (async )?function [a-z]+\\(", ["-E"], { regex: true, limit: 3 }],
      ["PACK", ["-Fi"], { ignoreCase: true }],
      ["^ *[}]$", ["-E"], { regex: true, limit: 1000 }],
      [".*core|repository.*", ["-E"], { regex: true }],
    ];
    for (const [pattern, flags, options] of cases) {
      const printed = execFileSync("git", ["grep", "-nI", ...flags, pattern], { cwd: folder, encoding: "utf8" });
      expect((await grep(pattern, options)).sort(), pattern).toEqual(printed.slice(0, -1).split("\n").sort());
    }
  });
});

test("reads files as people save them, and skips binary files and repositories", async () => {
  const { grep, client } = await holding({
    crlf: "\uFEFFone é\r\ntwo\r\n",
    bare: "zero\none É",
    gap: "a\n\nb\n",
    binary: "one é\n\0",
    latin: Buffer.from("caf\xe9 two\n", "latin1"),
    "min.js": `${"x".repeat(5000)}needle${"y".repeat(5000)}`,
    ".git/config": "one é\n",
  });
  expect(await grep("^one é$", { regex: true, ignoreCase: true })).toEqual(["bare:2:one É", "crlf:1:one é"]);
  expect(await grep("\\p{Lu}", { regex: true })).toEqual(["bare:2:one É"]);
  expect(await grep("two")).toEqual(["crlf:2:two", "latin:1:caf\uFFFD two"]);
  expect(await grep("^$", { regex: true })).toEqual(["gap:2:"]);
  expect(await grep("o.e")).toEqual([]);
  expect(await grep("one", { path: ".git" })).toEqual([".git/config:1:one é"]);
  expect(await grep("o", { path: "crlf", glob: "c*", limit: 1 })).toEqual(["crlf:1:one é", "crlf:2:two"]);
  expect((await client.files.search(W, "needle")).items).toEqual([
    { path: "min.js", line: 1, text: `${"x".repeat(100)}needle${"y".repeat(394)}`, truncated: true },
  ]);
});

test("pages through a file of several chunks, on the version of the first page", async () => {
  const numbers = Array.from({ length: 1_400_000 }, (_, at) => `${at + 1}\n`).join("");
  const { grep, client, admin } = await holding({
    a: "500000\n",
    log: numbers,
    z: "500000\n",
    zeros: Buffer.alloc(5e6),
  });
  // Line 615,059 lies across the end of the first chunk.
  const expected = [500_000, 615_059, 1_000_000, 1_400_000].map((line) => `log:${line}:${line}`);
  const pattern = "^(500000|615059|1[04]00000)$";
  expect(await grep(pattern, { regex: true, limit: 1 })).toEqual(["a:1:500000", ...expected, "z:1:500000"]);

  const { nextCursor: cursor } = await client.files.search(W, "500000", { limit: 2 });
  await admin.put("z", "gone");
  expect(await grep("500000", { cursor })).toEqual(["z:1:500000"]);
  expect(await grep("500000", { path: "z" })).toEqual([]);
  expect(await grep("500000", { path: "z" }, { ...W, version: 1 })).toEqual(["z:1:500000"]);
});

test("a glob without a slash matches at any depth, and one with a slash from the path", async () => {
  const names = [".env.ts", ".git/a.ts", "a.ts", "app/(auth)/[id].tsx", "new\nline/c.ts", "src/b.js", "src/lib/a.ts"];
  const { client } = await holding(Object.fromEntries(names.map((name) => [name, "x"])));
  const glob = async (glob: string, more = {}) => {
    const paths = [];
    for await (const { path } of client.files.list(W, { glob, limit: 2, ...more })) paths.push(path);
    return paths;
  };
  expect(await glob("*.ts")).toEqual([".env.ts", "a.ts", "new\nline/c.ts", "src/lib/a.ts"]);
  expect(await glob("./a.ts")).toEqual(["a.ts"]);
  expect(await glob("src/**/*.{js,ts}")).toEqual(["src/b.js", "src/lib/a.ts"]);
  expect(await glob("lib/")).toEqual(["src/lib/a.ts"]);
  expect(await glob("lib/*", { path: "src" })).toEqual(["src/lib/a.ts"]);
  expect(await glob("!*.ts", { path: "src" })).toEqual(["src/b.js", "src/lib"]);
  expect(await glob("[!a].?s")).toEqual(["new\nline/c.ts", "src/b.js"]);
  expect(await glob("app/(auth)/[id].tsx")).toEqual(["app/(auth)/[id].tsx"]);
  expect(await glob(".git/*")).toEqual([".git/a.ts"]);
});

test("a runaway pattern or glob is stopped and named, while the service and other tenants go on", async () => {
  const name = "a".repeat(200);
  const { admin, as, grep } = await holding({ [name]: `${"a".repeat(100)}!\n` });
  const other = await as("agent", { tenant: "other" });
  await other.put("f", "found");
  let ended = 0;
  const runaways = [`search?regex&pattern=${encodeURIComponent("^(a+)+$")}`, `tree?glob=${"*a".repeat(20)}b`].map(
    (rest) => admin.send("GET", `${HEAD}/${rest}`).finally(() => ended++),
  );
  await admin.head();
  expect((await other.get(`${HEAD}/search?pattern=found`)).items).toHaveLength(1);
  expect(ended).toBe(0);
  for (const { status, json } of await Promise.all(runaways)) {
    expect([status, json.code, json.detail]).toEqual([422, "pattern_too_slow", expect.stringContaining(name)]);
  }
  expect(await grep("a!")).toHaveLength(1);
});

test("bad input and damaged bytes are errors, never an empty answer", async () => {
  const bytes = noise(2000);
  const { admin, service } = await holding({ a: "a" });
  const refusal = async (rest: string) => (await admin.send("GET", `${HEAD}/${rest}`)).json;
  expect((await refusal("search?regex&pattern=(")).detail).toMatch(/^pattern: .*Unterminated group/);
  expect((await refusal("search?regex&pattern=[[:alpha:]]")).detail).toContain("POSIX class");
  expect((await refusal("search?pattern=a%0Ab")).detail).toContain("one line");
  expect((await refusal("search?pattern=a&path=b")).code).toBe("path_not_found");
  expect((await refusal("search?pattern=a&cursor=b")).code).toBe("invalid_cursor");
  for (const glob of ["!", "/", "./"]) expect((await refusal(`tree?glob=${glob}`)).code).toBe("invalid_request");
  for (const glob of ["[z-a]", "{a", "\\"]) expect((await refusal(`tree?glob=${glob}`)).items).toEqual([]);
  await admin.put("b", bytes);
  await damage(service, bytes, "corrupt");
  expect((await refusal("search?pattern=a")).code).toBe("content_corrupt");
});

test("a path's history has the versions that changed it, with the command and task of each", async () => {
  const { sh, client, admin, url } = await holding({ "src/a": "<b>1", b: "1" });
  await sh("w", "echo 2 > b; touch src/a");
  await sh("w", "chmod +x src/a", { task: "side" });
  await sh("w", "rm src/a");
  await sh("w", "echo > src/c");
  const history = async (path: string, workspace = "w") => {
    const rows = [];
    for await (const { version, change, task, command } of client.workspaces.versions(workspace, { path, limit: 1 })) {
      rows.push([version, change, task, command]);
    }
    return rows;
  };
  expect(await history("src/a")).toEqual([
    [4, "removed", "main", "sh -c 'rm src/a'"],
    [3, "modified", "side", "sh -c 'chmod +x src/a'"],
    [1, "added", "main", expect.stringContaining("import")],
  ]);
  expect((await history("./src/")).map(([version]) => version)).toEqual([5, 4, 3, 1]);
  expect(await history("never")).toEqual([]);
  await client.workspaces.fork("w", { name: "fork" });
  expect(await history("b", "fork")).toEqual([[1, "added", null, null]]);

  const visitor = await signIn(url, admin.key);
  expect((await visitor.get("/workspaces/w/history?path=src/a")).text).toContain("chmod +x src/a");
  expect((await visitor.get("/workspaces/w/versions/1/search?pattern=B&ignoreCase=on")).text).toContain("&lt;b&gt;1");
  expect((await visitor.get("/workspaces/w/versions/5/search?glob=c")).text).toContain("path=src%2Fc");
});

test("the command line greps, globs and shows a path's history", async () => {
  const cli = installCli();
  await cli.run(["push", tempFolder({ "src/a.ts": "one\n\x1b[2J-Two\n", "b.md": "two\n" }), "-w", "w"]);
  const printed = async (...args: string[]) => (await cli.run(["-w", "w", ...args])).stdout;
  expect(await printed("grep", "-i", "--glob", "*.ts", "--", "-two")).toBe("src/a.ts:2:\\u001b[2J-Two\n");
  expect(await printed("grep", "-El", "o")).toBe("b.md\nsrc/a.ts\n");
  expect(await cli.run(["grep", "one|two", "-w", "w"])).toMatchObject({
    stdout: "",
    stderr: expect.stringContaining("-E"),
  });
  expect(await printed("ls", "--glob", "*.ts")).toMatch(/^\S.* src\/a\.ts\n$/);
  expect(await printed("history", "src/a.ts")).toMatch(/\n1 .* added +main .*import/);
});
