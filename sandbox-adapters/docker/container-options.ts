import type Docker from "dockerode";
import { MIB } from "../../exporters/format/limits.js";
import { refused } from "./client.js";
import type { DockerEnvironment } from "./settings.js";

const GIB = 1024 * MIB;
const CPU_PERIOD_MICROSECONDS = 100_000;
/** Enough for a parallel build, and too few for a fork bomb to use up the machine's. */
const DEFAULT_PROCESSES = 4096;

/** It ignores the signals by which an action would end its own shells and sleeps. */
const IDLE = "trap '' HUP INT TERM; while :; do sleep 86400; done";

/** The part of `docker info` that Handoff reads. */
export interface EngineInfo {
  ID: string;
  Name: string;
  DockerRootDir: string;
  ServerVersion: string;
  OSType: string;
  NCPU: number;
  MemTotal: number;
  MemoryLimit: boolean;
  SwapLimit: boolean;
  CpuCfsQuota: boolean;
  PidsLimit: boolean;
  SecurityOptions: string[] | null;
  /** Only Podman has it. */
  BuildahVersion?: string;
}

export function bytesOf(gib: number): number {
  return Math.round((gib * GIB) / MIB) * MIB;
}

function limitsOf({ resources }: DockerEnvironment) {
  const { cpu, memory, processes } = resources ?? {};
  return {
    CpuQuota: cpu && Math.round(cpu * CPU_PERIOD_MICROSECONDS),
    CpuPeriod: cpu && CPU_PERIOD_MICROSECONDS,
    Memory: memory && bytesOf(memory),
    MemorySwap: memory && bytesOf(memory),
    PidsLimit: processes,
  };
}

/** An engine that cannot enforce a setting drops it and makes the container anyway, so this reads it back. */
export function assertEnforced({ HostConfig }: Docker.ContainerInspectInfo, environment: DockerEnvironment): void {
  if (environment.runtime && HostConfig.Runtime !== environment.runtime) {
    throw refused('the engine ignores "runtime"; make that runtime its default, and remove the setting');
  }
  const limits = limitsOf(environment);
  const settings = { CpuQuota: "cpu", Memory: "memory", PidsLimit: "processes" } as const;
  for (const field of Object.keys(settings) as (keyof typeof settings)[]) {
    if (limits[field] === undefined || HostConfig[field] === limits[field]) continue;
    throw refused(
      `the engine does not enforce "resources.${settings[field]}"; give it that cgroup controller, or remove the setting`,
    );
  }
}

/** A container with no mounts, no capabilities but those granted, and none of the service's variables. */
export function containerOptions(environment: DockerEnvironment, info: EngineInfo): Docker.ContainerCreateOptions {
  const { image, user, network, networkName = "bridge", runtime, capabilities = [] } = environment;
  const limits = limitsOf(environment);
  return {
    Image: image,
    User: user,
    Entrypoint: ["/bin/sh", "-c", IDLE],
    Cmd: ["handoff"],
    // As root, tar would fail trying to give files to their recorded owners.
    Env: capabilities.some((name) => name.endsWith("CHOWN")) ? [] : ["TAR_OPTIONS=--no-same-owner"],
    Healthcheck: { Test: ["NONE"] },
    StopSignal: "SIGKILL",
    HostConfig: {
      // Without an init process, zombies use up the limit on processes.
      Init: true,
      CapDrop: ["ALL"],
      CapAdd: capabilities,
      SecurityOpt: ["no-new-privileges"],
      IpcMode: "private",
      NetworkMode: network ? networkName : "none",
      Runtime: runtime,
      ...limits,
      PidsLimit: limits.PidsLimit ?? (info.PidsLimit ? DEFAULT_PROCESSES : undefined),
    },
  };
}
