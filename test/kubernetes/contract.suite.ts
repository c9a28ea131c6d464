import { describe, expect, test } from "vitest";
import { attachContract, sandboxContract } from "../sandbox-adapters/contract.js";
import { Driver } from "../sandbox-adapters/driver.js";
import { scratchFolder } from "../sandbox-adapters/runner/fixtures.js";
import { IMAGE } from "./cluster.js";
import { cluster, ownNamespace, setUpKubernetes } from "./fixture.js";

describe("with no more than the manifests' Role", () => sandboxContract(() => setUpKubernetes()));

describe("a caller's pod", () => {
  async function setUp() {
    const namespace = await ownNamespace();
    const labels = { tenant: "acme" };
    async function folder() {
      const root = scratchFolder();
      const container = { name: "app", image: IMAGE, volumeMounts: [{ name: "own", mountPath: root }] };
      const spec = { containers: [container], volumes: [{ name: "own", hostPath: { path: root } }] };
      await cluster.apply({ apiVersion: "v1", kind: "Pod", metadata: { name: "app", namespace, labels }, spec });
      await cluster.kubectl(["wait", "--for=condition=Ready", "--timeout=120s", "pod/app", "-n", namespace]);
      return { root, externalId: "app", grant: { roots: [root], labels } };
    }
    return { ...(await setUpKubernetes({ namespace })), namespace, folder };
  }
  attachContract(setUp);

  test("is missing once another pod has taken its name, and no call reaches that one", async () => {
    const { adapter, namespace, folder } = await setUp();
    const handle = await adapter.attach("sb_attached", { owner: "owner", create: false, ...(await folder()) });
    await cluster.kubectl(["delete", "pod/app", "-n", namespace]);
    await folder();
    await expect(new Driver(adapter, handle).tree()).rejects.toMatchObject({ code: "provider_error" });
    expect(await adapter.inspect(handle)).toBe("missing");
    expect(await cluster.kubectl(["exec", "app", "-n", namespace, "--", "ls", "-A", "/root"])).toBe("");
  });
});
