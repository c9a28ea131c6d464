import { readFileSync } from "node:fs";
import { describe, expect, onTestFinished, test } from "vitest";
import { probeStore } from "../../../exporters/stores/probe.js";
import { S3Store } from "../../../exporters/stores/s3.js";
import { faultProxy } from "../../support/fault-proxy.js";
import { hasServers, sharedEnv } from "../../support/servers.js";
import { keysOf } from "./keys-of.js";
import { sign } from "./sign.js";

const template = readFileSync("infra/iam-policy.json", "utf8");
const actions = JSON.parse(template).Statement.flatMap((statement) => statement.Action);

/** Temporary credentials from the test's MinIO, which its policy engine confines to the policy less one action. */
async function confined(without?: string) {
  const env = await sharedEnv();
  const [bucket, prefix] = env.HANDOFF_STORE_URL.slice("s3://".length).split("/");
  const policy = JSON.parse(template.replaceAll("BUCKET", bucket).replaceAll("PREFIX", prefix));
  for (const statement of policy.Statement) statement.Action = statement.Action.filter((name) => name !== without);
  policy.Statement = policy.Statement.filter((statement) => statement.Action.length > 0);
  const body = `${new URLSearchParams({ Action: "AssumeRole", Version: "2011-06-15", Policy: JSON.stringify(policy) })}`;
  const plain = { host: new URL(env.AWS_ENDPOINT_URL).host, "content-type": "application/x-www-form-urlencoded" };
  const headers = await sign(env, "sts", { method: "POST", url: "/", headers: plain, body });
  const answer = await (await fetch(env.AWS_ENDPOINT_URL, { method: "POST", headers, body })).text();
  const field = (name) => answer.match(`<${name}>(.*)</${name}>`)?.[1] ?? expect.fail(answer);
  const proxy = await faultProxy(env.AWS_ENDPOINT_URL);
  const open = (url = env.HANDOFF_STORE_URL) => {
    const store = new S3Store(url, {
      AWS_ENDPOINT_URL: proxy.url,
      AWS_ACCESS_KEY_ID: field("AccessKeyId"),
      AWS_SECRET_ACCESS_KEY: field("SecretAccessKey"),
      AWS_SESSION_TOKEN: field("SessionToken"),
    });
    onTestFinished(() => store.close());
    return store;
  };
  return { open, refusals: () => proxy.forwarded.filter((line) => line.endsWith("403")) };
}

/** Makes every kind of request that the store has. */
async function useEverything(store: S3Store) {
  await probeStore(store);
  await store.createInParts("k", Buffer.from("v"));
  expect(await store.size("absent")).toBeUndefined();
  expect(await keysOf(store)).toEqual(["k"]);
}

describe.runIf(hasServers())("the IAM policy", () => {
  test("allows all that the store does, and nothing outside its prefix", async () => {
    const { open, refusals } = await confined();
    await useEverything(open());
    expect(refusals()).toEqual([]);
    await expect(open("s3://handoff/elsewhere").create("k", Buffer.from("v"))).rejects.toMatchObject({
      code: "store_unavailable",
      message: expect.stringContaining("AccessDenied"),
    });
  });

  test.each(actions)("needs %s", async (action) => {
    const { open, refusals } = await confined(action);
    await useEverything(open()).catch((error) => expect(error.message).toContain(action));
    expect(refusals()).not.toEqual([]);
  });
});
