import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Cluster } from "../../../infra/cluster.js";

/** Runs the built `doctor` on one environment. `members` is source text for a custom adapter. */
async function doctorOn(environment: object, members = "") {
  const cluster = await Cluster.create({}, {});
  onTestFinished(() => cluster.close());
  const module = join(cluster.folder, "adapter.mjs");
  const adapter = `{ isolation: "vm", check: async () => "a machine", close: async () => {}, ${members} }`;
  await writeFile(module, `export default () => (${adapter});`);
  const box = "adapter" in environment ? environment : { adapter: "custom", module };
  await writeFile(cluster.env.HANDOFF_CONFIG, JSON.stringify({ environments: { box } }));
  const { code, stdout } = await cluster.command(["doctor"]);
  const report = JSON.parse((await cluster.command(["doctor", "--json"])).stdout);
  return { code, stdout, report, box: report.checks.at(-1) };
}

test("no isolation is a warning, which fails nothing", async () => {
  const { code, stdout, report, box } = await doctorOn({ adapter: "local", isolation: "none" });
  expect(stdout).toMatch(/^warning +environment box .*\n +There is no isolation/m);
  expect(code).toBe(0);
  expect(report.ok).toBe(true);
  expect(box).toMatchObject({ name: "environment box", status: "warning", ok: true, fix: null });
});

test.each([
  ["no such method", "", "ok", []],
  ["two warnings", 'warnings: async () => ["one", "two"]', "warning", ["one", "two"]],
  ["a fault", 'warnings: async () => { throw Error("busy") }', "warning", ["It could not be checked fully: busy"]],
])("an adapter with %s", async (_, members, status, warnings) => {
  const { stdout, box } = await doctorOn({}, members);
  expect(box).toEqual({ name: "environment box", status, ok: true, detail: "a machine", fix: null, warnings });
  expect(stdout).toMatch(
    new RegExp(`^${status} +environment box +a machine${warnings.map((w) => `\n +${w}`).join("")}`, "m"),
  );
});

test("a proxy that actions do not get is named with the way to pass it, and never with its value", async () => {
  const open = { adapter: "local", isolation: "none" };
  const environments = {
    local: { ...open, inheritEnv: ["LANG"] },
    passed: { ...open, inheritEnv: ["HTTPS_PROXY", "no_proxy"] },
    declined: { ...open, env: { HTTPS_PROXY: "" } },
  };
  const cluster = await Cluster.create(
    { HTTPS_PROXY: "http://me:hunter2@127.0.0.1:1", no_proxy: "x" },
    { environments },
  );
  onTestFinished(() => cluster.close());
  const { stdout } = await cluster.command(["doctor"]);
  expect(stdout.match(/"inheritEnv".* in HANDOFF_CONFIG/g)).toEqual([
    '"inheritEnv": ["LANG","HTTPS_PROXY","no_proxy"] to environments.local in HANDOFF_CONFIG',
  ]);
  expect(stdout).not.toContain("hunter2");
});
