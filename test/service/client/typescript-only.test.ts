import { once } from "node:events";
import { createServer } from "node:http";
import { build } from "esbuild";
import { expect, onTestFinished, test } from "vitest";
import { HandoffClient } from "../../../service/client/index.js";
import { holdsGitCredential } from "../../../service/client/sync/secrets.js";

test("the default transport names a stranger, a dead port and an abort", async () => {
  const server = createServer((request, response) => request.url.includes("whoami") && response.end("<html>"));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const client = new HandoffClient({ url: `http://127.0.0.1:${server.address().port}/`, resendSeconds: 0 });
  await expect(client.whoami()).rejects.toMatchObject({ code: "unexpected_answer" });
  const aborter = new AbortController();
  server.once("request", () => aborter.abort());
  await expect(client.operations.wait("op", { signal: aborter.signal })).rejects.toMatchObject({ name: "AbortError" });
  server.close().closeAllConnections();
  await expect(client.whoami()).rejects.toMatchObject({ code: "service_unreachable" });
  expect(() => new HandoffClient({ url: "localhost:8080" })).toThrow(/HANDOFF_URL/);
});

test("run submits and waits in one request, once the service has answered and unless the log is followed", async () => {
  const asked: string[] = [];
  const fetch = (url: string): Response => {
    asked.push(url.replace("http://localhost/v1", ""));
    return Response.json({ id: "op", state: "completed", blockedBy: [], done: true });
  };
  const client = new HandoffClient({ url: "http://localhost", fetch });
  for (const options of [{}, {}, { onLog() {} }]) await client.run("w", { kind: "checkpoint" }, options);
  expect(asked.slice(0, 3)).toEqual(["", "?wait=1", ""].map((query) => `/workspaces/w/operations${query}`));
});

test.each([
  ["service/client/index.ts", []],
  ["service/cli/main.ts", ["commander", "pretty-bytes", "shlex"]],
])("%s starts without the service or a heavy library", async (entry, allowed) => {
  const options = { bundle: true, write: false, metafile: true, packages: "external", platform: "node" } as const;
  const { inputs } = (await build({ ...options, format: "esm", entryPoints: [entry] })).metafile;
  const loaded = new Set([entry]);
  for (const file of loaded) {
    for (const { kind, path } of inputs[file]?.imports ?? []) if (kind === "import-statement") loaded.add(path);
  }
  expect([...loaded].filter((path) => !inputs[path] && !path.startsWith("node:")).sort()).toEqual(allowed);
});

test.each([
  ["url = https://x-access-token:abc@example.com/a", true],
  ["\uFEFF[remote]\r\n\tpushurl = https://ghp_abc@example.com/a\r\n", true],
  ['[url "https://oauth2:abc@example.com/"]', true],
  ["url = https://:abc@example.com/a", true],
  ["proxy = socks5://me:abc@example.com", true],
  ['extraHeader = "PRIVATE-TOKEN: abc"', true],
  ['helper = "!f() { echo password=abc; }; f"', true],
  ['helper = "!f() { echo password=$TOKEN; }; f"', false],
  ["extraHeader = X-Trace: 1", false],
  ["url = ssh://git@example.com:22/a", false],
  ["url = git@example.com:a/b.git", false],
  ["url = https://some-long-organisation-name@example.com/a", false],
  ["url = https://example.com:8443/@scope/a", false],
  ['[branch "fix-token"]\n\tmerge = refs/heads/fix-token', false],
])("%j holds a credential: %s", (text, expected) => {
  expect(holdsGitCredential(text)).toBe(expected);
});
