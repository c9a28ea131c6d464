import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { cpSync, existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { commitFiles, shell } from "../../exporters/directory/git.js";
import { installCli, tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { connect } from "./agent.js";

const PROJECT = {
  ".gitignore": "node_modules/\n",
  "package.json": JSON.stringify({
    name: "disk-usage",
    version: "1.0.0",
    type: "module",
    scripts: { test: "node --test" },
    dependencies: { picomatch: "*", "pretty-bytes": "*" },
  }),
  "src/usage.js": `import picomatch from "picomatch";
import prettyBytes from "pretty-bytes";

export function usage(files, glob) {
  const matches = picomatch(glob);
  let total = 0;
  for (const { path, size } of files) {
    if (matches(path)) total = size;
  }
  return prettyBytes(total);
}
`,
  "test/usage.test.js": `import assert from "node:assert";
import test from "node:test";
import { usage } from "../src/usage.js";

test("adds up the files that match", () => {
  const files = [{ path: "a.js", size: 1000 }, { path: "b.js", size: 2000 }, { path: "c.md", size: 9 }];
  assert.equal(usage(files, "*.js"), "3 kB");
});
`,
};

/** An npm registry on loopback that serves these of Handoff's own dependencies. */
async function startRegistry(names: string[]) {
  const answers = new Map<string, string | Buffer>();
  const requests: string[] = [];
  const server = createServer((request, response) => {
    requests.push(request.url);
    response.writeHead(answers.has(request.url) ? 200 : 404).end(answers.get(request.url));
  }).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  for (const name of names) {
    const folder = tempFolder();
    const installed = fileURLToPath(new URL(`../../../node_modules/${name}`, import.meta.url));
    cpSync(installed, join(folder, "package"), { recursive: true });
    const tarball = execFileSync("tar", ["-czf", "-", "package"], { cwd: folder });
    const manifest = JSON.parse(readFileSync(join(installed, "package.json"), "utf8"));
    const integrity = `sha512-${createHash("sha512").update(tarball).digest("base64")}`;
    const versions = { [manifest.version]: { ...manifest, dist: { tarball: `${url}/${name}.tgz`, integrity } } };
    answers.set(`/${name}`, JSON.stringify({ name, "dist-tags": { latest: manifest.version }, versions }));
    answers.set(`/${name}.tgz`, tarball);
  }
  return { url, requests };
}

test.runIf(hasPrograms("git", "tar"))(
  "an agent fixes a bug in an npm project across two sandboxes, and installs once",
  async () => {
    const registry = await startRegistry(["picomatch", "pretty-bytes"]);
    const env = { npm_config_registry: registry.url, npm_config_audit: "false", npm_config_update_notifier: "false" };
    const cli = await installCli({ config: { environments: { local: { adapter: "local", env } } } }).serve();
    await cli.run(["workspaces", "set", "w", "--carry", "node_modules/", "--carry", "~/.gitconfig"]);
    await cli.run(["push", commitFiles(tempFolder(), PROJECT), "-w", "w"]);
    const { key } = await cli.json(["keys", "create", "--role", "agent"]);
    const { call } = await connect({ env: { ...cli.env, HANDOFF_API_KEY: key } }, "-w", "w");
    async function run(command: string, exitCode = 0) {
      const started = await call("run", { command });
      let answer = started;
      while (answer.next?.includes("Call check")) answer = await call("check", { operation: started.operation });
      expect(answer.exitCode, `${command}\n${answer.text}`).toBe(exitCode);
      return answer;
    }

    await run("npm install && git config --global user.name Agent && git config --global user.email agent@example.com");
    expect(registry.requests.splice(0)).toEqual(expect.arrayContaining(["/picomatch.tgz", "/pretty-bytes.tgz"]));
    const failing = await run("npm test", 1);
    expect(failing.text).toContain("2 kB");
    expect((await call("glob", { pattern: "*.js" })).text).toBe("src/usage.js\ntest/usage.test.js");
    const [path, line] = (await call("grep", { pattern: "total = [a-z]" })).text.split(":");
    const read = await call("read", { path: `/workspace/${path}`, startLine: Number(line), endLine: Number(line) });
    const [, old] = /^ +8\t(.*)\n$/.exec(read.text);

    const { execution: first } = await cli.json(["show", failing.operation]);
    await cli.run(["sandboxes", "replace", first.sandbox]);

    const edited = await call("edit", { path, old, new: old.replace("=", "+="), ifDigest: read.digest });
    expect(edited.newSandbox).toMatch(/new sandbox.*node_modules\/.*restored from the copy/);
    const passing = await run("npm test");
    await run("git add -A && git commit -m 'Add up the sizes'");
    expect((await cli.json(["show", passing.operation])).execution.sandbox).not.toBe(first.sandbox);
    expect(registry.requests).toEqual([]);

    const pulled = tempFolder();
    await cli.run(["pull", pulled, "-w", "w"]);
    expect(shell(pulled, "git status --short; git log -1 --name-only --format='%an: %s'")).toBe(
      "Agent: Add up the sizes\n\npackage-lock.json\nsrc/usage.js\n",
    );
    expect(readFileSync(join(pulled, path), "utf8")).toBe(PROJECT[path].replace("total = size", "total += size"));
    expect(existsSync(join(pulled, "node_modules"))).toBe(false);
  },
);
