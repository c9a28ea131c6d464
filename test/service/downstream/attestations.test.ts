import { generateKeyPairSync } from "node:crypto";
import { chmodSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { listSigningKeys } from "../../../service/attestations/signing-keys.js";
import { HandoffClient, verifyAttestation } from "../../../service/client/index.js";
import { installCli, launch, tempFolder } from "../../support/cli.js";
import { hasPrograms, stacks } from "../../support/servers.js";
import { startService } from "../../support/service.js";
import { filesHolding, sha256, startApi } from "../http/api.js";

const BUILD = "mkdir -p dist/js; echo page > dist/index.html; echo code > dist/js/app.js; echo notes > notes.txt";
const build = { kind: "exec", command: ["sh", "-c", BUILD], outputs: [{ path: "dist" }, { path: "notes.txt" }] };
const statementIn = ({ payload }) => JSON.parse(Buffer.from(payload, "base64").toString());
const hex = (text: string) => sha256(text).slice(7);

/** A build's files, its attestation and the public key, as a third party would be given them. */
async function published() {
  const api = await startApi();
  const client = new HandoffClient({ url: api.url, apiKey: api.server.firstKey, home: tempFolder() });
  const cli = installCli({ env: { HANDOFF_URL: api.url, HANDOFF_API_KEY: api.server.firstKey } });
  const { id } = await api.admin.run(build);
  const [envelope, pem] = await Promise.all([cli.run(["attest", id]), cli.run(["signing-key"])]);
  const folder = tempFolder({ "a.json": envelope.stdout, "key.pem": pem.stdout });
  await client.pull(join(folder, "site"), { workspace: "w" });
  const given = { attestation: JSON.parse(envelope.stdout), key: pem.stdout };
  return { ...api, client, cli, id, given, at: (name: string) => join(folder, name) };
}

test.each(stacks)("a statement says what the receipt says, and no secret, on the $name stack", async ({ env }) => {
  const config = { secrets: { TOKEN: { env: "SERVICE_TOKEN" } } };
  const { admin, as } = await startApi({ env: { ...(await env()), SERVICE_TOKEN: "hunter2" }, config });
  const [agent, approver] = [await as("agent", { name: "builder" }), await as("approver", { name: "checker" })];
  await agent.put("lib.js", "old", "lib");
  const take = () => agent.run({ kind: "import", from: { workspace: "lib" }, prefix: "vendor", overwrite: true });
  await take();
  await agent.put("lib.js", "new", "lib");
  const imported = await take();
  const command = [...build.command, "hunter2"];
  const asked = await agent.submit({
    ...build,
    command,
    env: { PIN: "4-8-15" },
    secrets: ["TOKEN"],
    requireApproval: true,
  });
  expect((await admin.send("GET", `/operations/${asked.id}/attestation`)).code).toBe("not_completed");
  const { execution } = (await approver.act(asked, "approve", { digest: asked.operationDigest })).json;
  const envelope = await admin.get(`/operations/${asked.id}/attestation`);

  const { subject, predicate } = statementIn(envelope);
  expect(subject.map(({ name, digest }) => [name, digest])).toEqual([
    [".", { handoffTree: execution.treeDigest.slice(7) }],
    ["dist", { handoffTree: execution.outputs[0].digest.slice(7) }],
    ["dist/index.html", { sha256: hex("page\n") }],
    ["dist/js/app.js", { sha256: hex("code\n") }],
    ["notes.txt", { sha256: hex("notes\n") }],
  ]);
  expect(predicate.buildDefinition).toMatchObject({
    externalParameters: { command: [...build.command, "[redacted]"], variables: ["PIN"], secrets: ["TOKEN"] },
    internalParameters: { environment: "local", isolation: execution.isolation, approvedBy: "checker" },
    resolvedDependencies: [
      { name: "w@2", digest: { handoffTree: imported.handoff.treeDigest.slice(7) } },
      { name: "lib@2", digest: { handoffTree: imported.source.digest.slice(7) }, annotations: { prefix: "vendor" } },
    ],
  });
  expect(JSON.stringify(predicate)).not.toMatch(/hunter2|4-8-15/);

  await agent.put("lib.js", "later", "lib");
  await take();
  expect(await admin.get(`/operations/${asked.id}/attestation`)).toEqual(envelope);
  const written = await agent.run({ kind: "write", path: "note", content: "confidential" });
  expect(JSON.stringify(statementIn(await admin.get(`/operations/${written.id}/attestation`)))).not.toContain("confid");
});

test("verify needs no service, and tells a wrong key, a changed file and a changed statement apart", async () => {
  const { given, at, id } = await published();
  const offline = installCli();
  // As an editor on Windows saves them.
  for (const name of ["a.json", "key.pem"]) {
    writeFileSync(at(name), `\ufeff${readFileSync(at(name), "utf8").replaceAll("\n", "\r\n")}`);
  }
  const verify = (path: string) => ["verify", at(path), "--attestation", at("a.json"), "--key", at("key.pem")];
  expect((await offline.run(verify("site/dist/js/app.js"))).stdout).toContain(`the output dist/js/app.js of ${id}`);
  expect((await offline.json([...verify("site/notes.txt"), "-w", "x"], { status: 1 })).code).toBe("wrong_origin");
  expect(existsSync(offline.env.HANDOFF_HOME)).toBe(false);

  const outcome = (path: string, more = {}) =>
    verifyAttestation(at(path), { ...given, ...more }).then(
      ({ subject }) => subject,
      ({ code, message }) => `${code}: ${message}`,
    );
  expect([await outcome("site"), await outcome("site/dist")]).toEqual([".", "dist"]);
  const other = generateKeyPairSync("ed25519").publicKey.export({ type: "spki", format: "pem" });
  expect(await outcome("site", { key: other })).toMatch(/^wrong_key/);
  expect(await outcome("site", { key: "hello" })).toMatch(/^invalid_key/);
  expect(await outcome("site", { attestation: {} })).toMatch(/^invalid_attestation/);
  expect(await outcome("site", { tenant: "acme" })).toMatch(/^wrong_origin/);
  const payload = Buffer.from(JSON.stringify({ ...statementIn(given.attestation), subject: [] })).toString("base64");
  expect(await outcome("site", { attestation: { ...given.attestation, payload } })).toMatch(/^statement_changed/);

  chmodSync(at("site/dist/index.html"), 0o600);
  expect(await outcome("site/dist")).toBe("dist");
  writeFileSync(at("site/dist/extra"), "");
  expect(await outcome("site/dist")).toMatch(/^subject_changed.*extra is not attested/);
  rmSync(at("site/dist/extra"));
  writeFileSync(at("site/dist/index.html"), "notes\n");
  expect(await outcome("site/dist/index.html")).toMatch(/^subject_changed.*is not the attested dist\/index.html/);
  expect(await outcome("site/dist")).toMatch(/^subject_changed.*index.html was changed/);
  rmSync(at("site/dist/index.html"));
  expect(await outcome("site/dist")).toMatch(/^subject_changed.*index.html is missing/);
  expect(await outcome("site")).toMatch(/^subject_changed/);
});

test("old attestations verify after a rotation and a rebuild, and the store never has a private key", async () => {
  const { client, cli, given, at, id, home, server, service } = await published();
  const key = (await cli.run(["signing-key", "--rotate"])).stdout;
  const verify = (more) => verifyAttestation(at("site/notes.txt"), { ...given, ...more });
  await expect(verify({ key })).rejects.toMatchObject({ code: "wrong_key" });
  const [newer, older] = await client.attestations.keys();
  expect((await verify({ key, attestation: await client.attestations.get(id) })).keyId).toBe(newer.id);
  expect((await verify({ key: (await cli.run(["signing-key", "--all"])).stdout })).keyId).toBe(older.id);
  expect(filesHolding(home, "PRIVATE KEY").map((name) => name.slice(0, 9))).toContain("ledger.db");
  expect(filesHolding(join(home, "store"), "PRIVATE KEY")).toEqual([]);

  await server.close();
  await service.close();
  for (const suffix of ["", "-wal", "-shm"]) rmSync(join(home, `ledger.db${suffix}`), { force: true });
  const rebuilt = (await startService({ env: { HANDOFF_HOME: home } })).service;
  await rebuilt.maintenance.rebuild();
  expect(await listSigningKeys(rebuilt.context)).toMatchObject([
    { current: true },
    { ...newer, current: false },
    older,
  ]);
});

describe.runIf(hasPrograms("cosign"))("cosign", () => {
  test("verifies an output offline, and refuses a changed one", async () => {
    const { at } = await published();
    const flags = [
      "--insecure-ignore-tlog",
      "--type",
      "slsaprovenance1",
      "--key",
      at("key.pem"),
      "--signature",
      at("a.json"),
    ];
    const env = { PATH: process.env.PATH, HOME: tempFolder() };
    const cosign = () =>
      launch("cosign", ["verify-blob-attestation", ...flags, at("site/dist/js/app.js")], { env }).ended;
    expect(await cosign()).toMatchObject({ status: 0, stderr: expect.stringContaining("Verified OK") });
    writeFileSync(at("site/dist/js/app.js"), "other");
    expect(await cosign()).toMatchObject({ status: 1, stderr: expect.stringContaining("no matching subject") });
  });
});

test("a folder that has lost a link does not verify", async () => {
  const api = await startApi();
  const client = new HandoffClient({ url: api.url, apiKey: api.server.firstKey, home: tempFolder() });
  const { id } = await api.admin.run({ ...build, command: ["sh", "-c", `${BUILD}; ln -s app.js dist/js/main.js`] });
  const given = {
    attestation: await client.attestations.get(id),
    key: (await client.attestations.keys())[0].publicKey,
  };
  const folder = tempFolder();
  await client.pull(folder, { workspace: "w" });
  expect((await verifyAttestation(join(folder, "dist"), given)).subject).toBe("dist");
  rmSync(join(folder, "dist/js/main.js"));
  await expect(verifyAttestation(join(folder, "dist"), given)).rejects.toMatchObject({ code: "subject_changed" });
});
