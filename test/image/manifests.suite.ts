// infra/kubernetes on a real cluster. Sandboxes use Handoff's own image, as the Debian with Node that is at hand.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { MANIFESTS, SANDBOXES, TestCluster } from "../kubernetes/cluster.js";
import { HANDOFF } from "./images.js";
import { untilReady, userOf } from "./user.js";

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await TestCluster.start();
  await cluster.loadImage(HANDOFF.archive);
});
afterAll(() => cluster?.close());

const kubectl = (...words: string[]) => cluster.kubectl(["--namespace=handoff", ...words]);

/** The test cluster routes no Service, so this goes to the pod that the Service has chosen. */
async function reachService(): Promise<number> {
  await kubectl("rollout", "status", "deployment/handoff", "--timeout=300s");
  const address = () => kubectl("get", "endpoints/handoff", "-o=jsonpath={..addresses[0].ip}");
  await expect.poll(address).toBe(await kubectl("get", "pods", "-o=jsonpath={..podIP}"));
  const port = await cluster.namespaces.publish(8080, await address());
  await untilReady(port);
  return port;
}

test("the service passes doctor and takes turns, and a command outlives the service's pod", async () => {
  const manifest = readFileSync(join(MANIFESTS, "service.yaml"), "utf8").replace('"node:24"', `"${HANDOFF.name}"`);
  await cluster.kubectl(["apply", "--warnings-as-errors", "-f", "-"], manifest);
  const inside = (...words: string[]) => kubectl("exec", "deployment/handoff", "--", "handoff", ...words);
  const { cli, expectHealthy, turn } = await userOf(await reachService(), inside);
  await expectHealthy();
  expect(await turn("one")).toEqual(["kubernetes", "pushed\none\n"]);

  const script = "echo two >> log; until [ -e /tmp/go ]; do sleep 0.1; done";
  const { id } = await cli.json(["run", "-w", "site", "--detach", "--", "sh", "-c", script]);
  const [{ externalId }] = (await cli.json(["sandboxes", "list"])).items;
  const inSandbox = (...words: string[]) => cluster.kubectl(["exec", "-n", SANDBOXES, externalId, "--", ...words]);
  await expect.poll(() => inSandbox("cat", "home/handoff/workspace/log")).toContain("two");
  await kubectl("delete", "pods", "--all");
  await inSandbox("touch", "/tmp/go");
  cli.env.HANDOFF_URL = `http://127.0.0.1:${await reachService()}`;
  await cli.run(["wait", id]);
  expect(await turn("three")).toEqual(["kubernetes", "pushed\none\ntwo\nthree\n"]);

  await cli.run(["drain", "k8s"]);
  expect(await cluster.kubectl(["get", "pods,pvc", "-n", SANDBOXES, "-o=name"])).toBe("");
});

test.for([
  ["get", "secrets", SANDBOXES],
  ["create", "pods", "handoff"],
  ["create", "pods", "kube-system"],
  ["create", "rolebindings", SANDBOXES],
  ["delete", "networkpolicies", SANDBOXES],
  ["update", "resourcequotas", SANDBOXES],
  ["list", "nodes", "default"],
])("its account may not %s %s in %s", async ([verb, resource, namespace]) => {
  const words = ["auth", "can-i", verb, resource, "-n", namespace, "--as=system:serviceaccount:handoff:handoff"];
  await expect(cluster.kubectl(words)).rejects.toMatchObject({ stdout: "no\n" });
});
