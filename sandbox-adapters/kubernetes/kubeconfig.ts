import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { KubeConfig } from "@kubernetes/client-node";
import { messageOf } from "../../common/errors.js";
import { type AdapterContext, SandboxRefused } from "../adapter.js";
import type { KubernetesEnvironment } from "./settings.js";

const refused = (why: string): SandboxRefused => new SandboxRefused("environment_invalid", why);

/** Looks where `kubectl` does. The SDK's own search ends by guessing at a server on this machine, so it is not used. */
export function loadKubeconfig({ kubeconfig, context }: KubernetesEnvironment, env: AdapterContext["env"]): KubeConfig {
  const usual = env.KUBECONFIG ? env.KUBECONFIG.split(delimiter) : env.HOME ? [join(env.HOME, ".kube/config")] : [];
  const files = kubeconfig ? [kubeconfig] : usual.filter((file) => existsSync(file));
  const config = new KubeConfig();
  if (files.length > 0) {
    // Where two files have the same name, the SDK finds the first, as `kubectl` does.
    const parts = files.map(read);
    config.loadFromOptions({
      clusters: parts.flatMap(({ clusters }) => clusters),
      users: parts.flatMap(({ users }) => users),
      contexts: parts.flatMap(({ contexts }) => contexts),
      currentContext: parts.find(({ currentContext }) => currentContext)?.currentContext,
    });
  } else if (env.KUBERNETES_SERVICE_HOST && !env.KUBECONFIG) {
    config.loadFromCluster();
  } else {
    const places = usual.length > 0 ? ` at ${usual.join(" or ")}` : "";
    throw refused(`there is no kubeconfig${places}; set the environment's "kubeconfig", or KUBECONFIG`);
  }
  if (context) config.setCurrentContext(context);
  if (config.getCurrentCluster()) return config;
  const lacks = config.currentContext ? `no cluster for context ${config.currentContext}` : "no current context";
  const known = config.contexts.map(({ name }) => name).join(", ") || "none";
  throw refused(`the kubeconfig has ${lacks}; set the environment's "context" to one that it has (${known})`);
}

function read(file: string): KubeConfig {
  const config = new KubeConfig();
  try {
    config.loadFromFile(file);
  } catch (error) {
    // The rest of a YAML error quotes the file, which holds credentials.
    throw refused(`the kubeconfig ${file} cannot be read: ${messageOf(error).split("\n")[0]}`);
  }
  return config;
}
