// A real Kubernetes cluster of one node, in namespaces of its own. It needs root.
import { execFile } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { KubeConfig } from "@kubernetes/client-node";
import { writeRootFileSystem } from "../../infra/container-image.js";
import { Namespaces, namespacesProblem } from "../../infra/namespaces.js";
import { condaProgram, findProgram } from "../../infra/programs.js";
import { provideVolumes, STORAGE_CLASS } from "./volumes.js";

/** Their registry is on loopback, so that a pull asks no other host. */
export const IMAGE = "localhost/handoff-test:node";
export const BARE_IMAGE = "localhost/handoff-test:bare";
export const MANIFESTS = fileURLToPath(new URL("../../infra/kubernetes", import.meta.url));
/** The namespace that the manifests make for sandboxes. */
export const SANDBOXES = "handoff-sandboxes";

const BOOT = fileURLToPath(new URL("boot.sh", import.meta.url));
const DEBIAN = "apt-get install busybox-static containerd containernetworking-plugins runc";
const run = promisify(execFile);

/** Why no cluster can be started on this machine, if none can. */
export function clusterProblem(): string | undefined {
  const installed = ["busybox", "containerd", "runc"].every(findProgram) && existsSync("/usr/lib/cni/ptp");
  return installed ? namespacesProblem() : `it needs \`${DEBIAN}\``;
}

/** Reaches a running cluster, from any process. */
export class ClusterAccess {
  constructor(readonly folder: string) {}

  /** Has only what the manifests grant Handoff's service account. */
  get environment() {
    return { adapter: "kubernetes", image: IMAGE, namespace: SANDBOXES, kubeconfig: join(this.folder, "handoff.json") };
  }

  get adminConfig(): string {
    return join(this.folder, "admin.json");
  }

  /** As the cluster's administrator. */
  async kubectl(words: string[], input = ""): Promise<string> {
    const own = ["--kubeconfig", this.adminConfig, "--cache-dir", join(this.folder, "cache")];
    const env = { PATH: process.env.PATH, HOME: this.folder, KUBECONFIG: this.adminConfig };
    const running = run(await condaProgram("kubectl", "kubernetes-client"), [...own, ...words], { env });
    running.child.stdin?.on("error", () => {}).end(input);
    return (await running).stdout.trim();
  }

  apply(...items: object[]): Promise<string> {
    return this.kubectl(["apply", "-f", "-"], JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  }

  /** Writes a kubeconfig like the administrator's with another token, and returns its path. */
  async configWith(token: string, name: string = randomUUID()): Promise<string> {
    const config = JSON.parse(await readFile(this.adminConfig, "utf8"));
    const file = join(this.folder, `${name}.json`);
    await writeFile(file, JSON.stringify({ ...config, users: [{ name: "own", user: { token } }] }));
    return file;
  }

  /** Kills one of the cluster's programs, which starts again a second later. */
  async restart(program: "kube-apiserver" | "kubelet" | "containerd"): Promise<void> {
    await writeFile(join(this.folder, `${program}.restart`), "\n");
    while (!existsSync(join(this.folder, `${program}.killed`))) await sleep(50);
    await rm(join(this.folder, `${program}.killed`));
  }

  /** Loads the archive that `docker save` would write. */
  async loadImage(archive: string): Promise<void> {
    const address = join(this.folder, "containerd.sock");
    await run("ctr", ["--address", address, "--namespace", "k8s.io", "images", "import", "--no-unpack", archive]);
  }
}

async function writeImage(folder: string, name: string, node: boolean): Promise<string> {
  await mkdir(folder);
  await writeRootFileSystem(join(folder, "layer.tar"), { node });
  const layer = createHash("sha256").update(await readFile(join(folder, "layer.tar")));
  const config = {
    architecture: process.arch === "x64" ? "amd64" : process.arch,
    os: "linux",
    // The image is also the one that holds each pod's namespaces open.
    config: { Env: ["PATH=/usr/local/bin:/bin"], Cmd: ["sh", "-c", "trap exit TERM; sleep 86400 & wait"] },
    rootfs: { type: "layers", diff_ids: [`sha256:${layer.digest("hex")}`] },
  };
  const manifest = [{ Config: "config.json", RepoTags: [name], Layers: ["layer.tar"] }];
  await writeFile(join(folder, "config.json"), JSON.stringify(config));
  await writeFile(join(folder, "manifest.json"), JSON.stringify(manifest));
  await run("tar", ["-cf", `${folder}.tar`, "-C", folder, "manifest.json", "config.json", "layer.tar"]);
  return `${folder}.tar`;
}

export class TestCluster extends ClusterAccess {
  readonly namespaces = new Namespaces(this.folder);
  #stopVolumes?: () => Promise<unknown>;

  /** Resolves once it runs pods, with `infra/kubernetes/sandboxes.yaml` applied. Call `close` after. */
  static async start(): Promise<TestCluster> {
    const problem = clusterProblem();
    if (problem) throw new Error(`Kubernetes cannot be started: ${problem}`);
    const programs = [
      await condaProgram("etcd"),
      await condaProgram("kubelet", "kubernetes-server"),
      await condaProgram("kubectl", "kubernetes-client"),
    ];
    const cluster = new TestCluster(await mkdtemp(join(tmpdir(), "handoff-kubernetes-")));
    await cluster.#boot(programs.map(dirname)).catch(async (error: unknown) => {
      await cluster.close();
      throw error;
    });
    return cluster;
  }

  async close(): Promise<void> {
    await this.#stopVolumes?.();
    await this.namespaces.close();
    await rm(this.folder, { recursive: true, force: true });
  }

  async #boot(path: string[]): Promise<void> {
    const { folder, namespaces } = this;
    const token = randomUUID();
    await writeFile(join(folder, "token"), token);
    namespaces.send(`PATH="${path.join(":")}:$PATH" bash "${BOOT}" ${IMAGE} &`);
    const images = [
      await writeImage(join(folder, "image"), IMAGE, true),
      await writeImage(join(folder, "bare"), BARE_IMAGE, false),
    ];
    await namespaces.until("the API server", () => namespaces.output.includes("handoff-started"));
    for (const image of images) await this.loadImage(image);

    const server = `https://127.0.0.1:${await namespaces.publish(443)}`;
    const admin = {
      "current-context": "own",
      contexts: [{ name: "own", context: { cluster: "own", user: "own" } }],
      clusters: [{ name: "own", cluster: { server, "certificate-authority": join(folder, "authority.pem") } }],
      users: [{ name: "own", user: { token } }],
    };
    await writeFile(this.adminConfig, JSON.stringify(admin));
    await this.apply(STORAGE_CLASS);
    await this.kubectl(["apply", "-f", join(MANIFESTS, "sandboxes.yaml")]);
    await this.configWith(
      await this.kubectl(["create", "token", "handoff", "-n=handoff", "--duration=24h"]),
      "handoff",
    );
    const config = new KubeConfig();
    config.loadFromFile(this.adminConfig);
    this.#stopVolumes = await provideVolumes(config, join(folder, "volumes"));
    const wait = (...words: string[]) => this.kubectl(["wait", "--timeout=180s", ...words]);
    await wait("--for=create", "node/node");
    await wait("--for=condition=Ready", "node/node");
    await wait("--for=create", "serviceaccount/default", `--namespace=${SANDBOXES}`);
  }
}
