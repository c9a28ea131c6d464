// What needs no cluster. `npm run test:kubernetes` has the rest.
import { once } from "node:events";
import { createServer } from "node:http";
import { delimiter, join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { sha256 } from "../../exporters/format/digest.js";
import { SandboxBusy, SandboxQuota, SandboxRefused } from "../../sandbox-adapters/adapter.js";
import { environmentSchema } from "../../sandbox-adapters/environments.js";
import { loadKubeconfig } from "../../sandbox-adapters/kubernetes/kubeconfig.js";
import { asLabels, objectName } from "../../sandbox-adapters/kubernetes/objects.js";
import { notStarted } from "../../sandbox-adapters/kubernetes/pod-states.js";
import { openAdapter } from "../../sandbox-adapters/open.js";
import { tempFolder } from "../support/cli.js";
import { SPEC } from "./daytona-fixture.js";

const environment = (more = {}) => environmentSchema.parse({ adapter: "kubernetes", image: "node:24", ...more });

const kubeconfig = (name: string, server = `https://${name}.invalid`) =>
  JSON.stringify({
    "current-context": name,
    contexts: [{ name, context: { cluster: name, user: name, namespace: "of-the-context" } }],
    clusters: [{ name, cluster: { server, "insecure-skip-tls-verify": true } }],
    users: [{ name, user: { token: "t0ken" } }],
  });

test.for([
  ["network", { network: false }, "NetworkPolicy"],
  ["resources.disk", { resources: { disk: 1 } }, '"storage"'],
  ["resources.processes", { resources: { processes: 100 } }, "podPidsLimit"],
  ["user", { user: 0 }, "other than root"],
])("%s is refused by name where it cannot be kept", ([path, settings, said]) => {
  const { error } = environmentSchema.safeParse({ adapter: "kubernetes", image: "node:24", ...settings });
  expect(error.issues).toMatchObject([{ path: path.split("."), message: expect.stringContaining(said) }]);
});

test("any name and tenant give a valid object name and labels", () => {
  expect(objectName("sb_01ABC")).toBe("handoff-sb-01abc");
  expect(objectName("handoff-sb-01abc")).toBe("handoff-sb-01abc");
  const labels = asLabels({ plain: "acme", edge: "acme-", long: "a".repeat(64), comma: "a,b=c" });
  expect(Object.values(labels)).toEqual(["acme", ...Array(3).fill(expect.stringMatching(/^[0-9a-f]{40}$/))]);
});

describe("the kubeconfig, which is only read here", () => {
  const serverOf = (settings, env) => loadKubeconfig(environment(settings), env).getCurrentCluster().server;
  const refusal = (said: string) =>
    expect.objectContaining({ code: "environment_invalid", message: expect.stringContaining(said) });

  test("is the setting's, else KUBECONFIG's files merged, else the home's", () => {
    const HOME = tempFolder({ ".kube/config": kubeconfig("home"), a: kubeconfig("a"), b: kubeconfig("b") });
    const KUBECONFIG = ["absent", "a", "b"].map((name) => join(HOME, name)).join(delimiter);
    expect(serverOf({}, { HOME })).toBe("https://home.invalid");
    expect(serverOf({}, { HOME, KUBECONFIG })).toBe("https://a.invalid");
    expect(serverOf({ context: "b" }, { HOME, KUBECONFIG })).toBe("https://b.invalid");
    expect(serverOf({ kubeconfig: join(HOME, "b") }, { HOME, KUBECONFIG })).toBe("https://b.invalid");
    expect(() => serverOf({ context: "c" }, { KUBECONFIG })).toThrow(refusal("(a, b)"));
  });

  test("is never guessed, and a damaged one is not quoted", () => {
    const HOME = tempFolder({ damaged: "users:\n  - user: { token: t0ken\n" });
    expect(() => serverOf({}, { HOME })).toThrow(refusal("there is no kubeconfig"));
    const damaged = () => serverOf({ kubeconfig: join(HOME, "damaged") }, {});
    expect(damaged).toThrow(refusal("cannot be read"));
    expect(damaged).not.toThrow(/t0ken/);
  });
});

describe("a server that answers everything alike", () => {
  async function adapterOn(status: number, body: string, headers = {}) {
    const server = createServer((_, response) => response.writeHead(status, headers).end(body)).listen(0, "127.0.0.1");
    await once(server, "listening");
    onTestFinished(() => void server.close());
    const url = `http://127.0.0.1:${server.address().port}`;
    const home = tempFolder({ config: kubeconfig("own", url) });
    const adapter = await openAdapter(environment({ kubeconfig: join(home, "config") }), { home, env: {} });
    const data = { namespaceUid: "uid", fingerprint: sha256(`${url} `) };
    return { adapter, handle: { name: "sb_1", externalId: "handoff-sb-1", data } };
  }

  test.for([
    [429, SandboxBusy, { code: "provider_busy", retryAfterMs: 7000 }],
    [401, SandboxRefused, { code: "environment_invalid" }],
    [502, Error, { code: "provider_error" }],
  ])("with %i leaves a sandbox unreachable, and says what to do with a create", async ([status, kind, fields]) => {
    const { adapter, handle } = await adapterOn(status, "<html>", { "retry-after": "7" });
    const error = await adapter.create("sb_1", SPEC).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(kind);
    expect(error).toMatchObject(fields);
    expect(await adapter.inspect(handle)).toBe("unreachable");
  });

  test("with a proxy's 404 does not make a sandbox missing, even at the address that it was made at", async () => {
    const { adapter, handle } = await adapterOn(404, "default backend - 404");
    await expect(adapter.create("sb_1", SPEC)).rejects.toMatchObject({ code: "provider_error" });
    expect(await adapter.inspect(handle)).toBe("unreachable");
  });
});

test("a pod is waited for while it lacks room or is being pulled, and not when nothing will change", () => {
  const unscheduled = (message: string) => ({
    status: { conditions: [{ type: "PodScheduled", status: "False", message }] },
  });
  const pulling = (minutes: number) => ({
    metadata: { creationTimestamp: new Date(Date.now() - minutes * 60_000) },
    spec: { nodeName: "node" },
  });
  expect(notStarted(unscheduled("0/3 nodes are available: 3 Insufficient cpu."))).toBeInstanceOf(SandboxQuota);
  expect(notStarted(pulling(5)).code).toBe("provider_busy");
  expect(notStarted(pulling(60)).code).toBe("provider_error");
  expect(notStarted(unscheduled("3 node(s) had untolerated taint")).code).toBe("provider_error");
});
