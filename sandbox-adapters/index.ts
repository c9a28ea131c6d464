// `sandbox-handoff/adapter`: what the author of a custom adapter needs. See docs/adapters.md.
export { decodeFrame, encodeFrame, type Frame } from "../exporters/format/frame.js";
export {
  type AdapterContext,
  type AttachGrant,
  type AttachSpec,
  type SandboxAdapter,
  SandboxBusy,
  type SandboxHandle,
  type SandboxPresence,
  SandboxQuota,
  SandboxRefused,
  type SandboxSpec,
} from "./adapter.js";
export type { AdapterFactory } from "./custom/provider.js";
export { type RunnerConfig, runnerArguments } from "./runner/config.js";
export { type RunnerScript, runnerScript } from "./runner-script.js";
