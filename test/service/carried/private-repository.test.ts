import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { split } from "shlex";
import { describe, expect, onTestFinished, test } from "vitest";
import { unpack } from "../../../exporters/format/pack.js";
import { installCli, tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";

const TOKEN = "ghp_0nlyInMemory";
const CREDENTIALS = Buffer.from(`x-access-token:${TOKEN}`).toString("base64");
const MANUAL = readFileSync(new URL("../../../docs/private-repositories.md", import.meta.url), "utf8");

/** Git's own HTTP backend, behind a password. */
async function serveRepositories(root: string) {
  const offered: string[] = [];
  const server = createServer(async (request, response) => {
    const { authorization, "content-type": type = "", "content-encoding": encoding = "" } = request.headers;
    if (authorization) offered.push(authorization);
    if (authorization !== `Basic ${CREDENTIALS}`) return response.writeHead(401, { "www-authenticate": "Basic" }).end();
    const [PATH_INFO, QUERY_STRING = ""] = request.url.split("?");
    const asked = {
      PATH_INFO,
      QUERY_STRING,
      REQUEST_METHOD: request.method,
      CONTENT_TYPE: type,
      HTTP_CONTENT_ENCODING: encoding,
    };
    const env = {
      ...asked,
      PATH: process.env.PATH,
      GIT_PROJECT_ROOT: root,
      GIT_HTTP_EXPORT_ALL: "1",
      REMOTE_USER: "agent",
    };
    const backend = spawn("git", ["http-backend"], { env });
    request.pipe(backend.stdin.on("error", () => {}));
    const answer = await buffer(backend.stdout);
    const end = answer.indexOf("\r\n\r\n");
    const headers = Object.fromEntries(
      answer
        .toString("latin1", 0, end)
        .split("\r\n")
        .map((line) => line.split(": ")),
    );
    response.writeHead(Number.parseInt(headers.Status ?? "200", 10), headers).end(answer.subarray(end + 4));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, offered };
}

/** The files under a folder that hold the token, as it is or as git sends it. Packs are decoded. */
async function holdingToken(folder: string): Promise<string[]> {
  const found = [];
  for (const entry of readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile())) {
    const bytes = readFileSync(join(entry.parentPath, entry.name));
    const parts = entry.name.startsWith("pk_") ? [...(await unpack(bytes)).values()] : [bytes];
    if (parts.some((part) => part.includes(TOKEN) || part.includes(CREDENTIALS))) found.push(entry.name);
  }
  return found;
}

describe.runIf(hasPrograms("git"))("the manual's recipe", () => {
  test("clones and pushes across two sandboxes, and the token is in no file", async () => {
    const root = tempFolder({ "seed/README.md": "private\n" });
    const sh = (script: string) => execFileSync("sh", ["-ec", script], { cwd: root, encoding: "utf8" });
    sh(`git init -q seed; git -C seed add .; git -C seed -c user.name=a -c user.email=a@example.com commit -qm first
      git clone -q --bare seed acme/site.git`);
    const [host, other] = [await serveRepositories(root), await serveRepositories(root)];
    const block = (language: string) =>
      MANUAL.split(`\`\`\`${language}\n`)[1].split("\n```")[0].replaceAll("https://github.com", host.url);
    const cli = installCli({ config: JSON.parse(block("json")), env: { GITHUB_TOKEN: TOKEN } });
    const commands = block("sh")
      .split("\n")
      .map((line) => split(line).slice(1));

    for (const command of commands.slice(0, 3)) await cli.run(command);
    await cli.run(["sandboxes", "replace", (await cli.json(["sandboxes", "list"])).items[0].id]);
    await cli.run(["run", "-w", "site", "--", "git", "config", "--global", "credential.helper", "store"]);
    for (const command of commands.slice(3)) await cli.run(command);
    expect(sh("git -C acme/site.git log -1 --format='%an: %s' fix; git -C acme/site.git show fix:README.md")).toBe(
      "Agent: Fix the README\nprivate\nfixed\n",
    );

    const refused = { status: 1 };
    expect((await cli.run(["run", "-w", "site", "--", "git", "fetch"], refused)).stderr).toContain(
      "Authentication failed",
    );
    const withToken = ["run", "-w", "site", "--secret", "GIT_TOKEN", "--"];
    await cli.run([...withToken, "git", "ls-remote", `${other.url}/acme/site.git`], refused);
    expect(other.offered).toEqual([]);
    expect(await holdingToken(cli.env.HANDOFF_HOME)).toEqual([]);

    // The search does find a token that a command writes down.
    await cli.run([...withToken, "sh", "-c", "echo $GIT_TOKEN > leaked"]);
    expect(await holdingToken(join(cli.env.HANDOFF_HOME, "store"))).toHaveLength(1);
  });
});
