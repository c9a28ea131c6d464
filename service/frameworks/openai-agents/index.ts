import { randomBytes } from "node:crypto";
import type { Tool } from "@openai/agents";
import {
  Manifest,
  normalizeSandboxClientCreateArgs,
  type SandboxClient,
  type SandboxClientCreateArgs,
  type SandboxClientResumeOptions,
} from "@openai/agents/sandbox";
import { z } from "zod";
import type { BackendOptions } from "../agent-task.js";
import { currentCall, ToolCall } from "../tool-call.js";
import { assertSupported, manifestFromJson, manifestToJson, unsupported } from "./manifest.js";
import { HandoffSandboxSession, type HandoffSessionState } from "./session.js";

export type { HandoffSandboxSession, HandoffSessionState };

/** Without a `workspace`, each new session gets one of its own. */
export type HandoffSandboxClientOptions = { [Name in keyof BackendOptions]?: BackendOptions[Name] };

const offsets = z.object({ stdout: z.int(), stderr: z.int() });
const savedState = z.object({
  workspace: z.string(),
  task: z.string(),
  terminals: z.record(z.string(), offsets).default({}),
  manifest: z.record(z.string(), z.unknown()),
});

/** A client for a `SandboxAgent`, whose files are in a Handoff workspace. */
export class HandoffSandboxClient implements SandboxClient<HandoffSandboxClientOptions, HandoffSessionState> {
  readonly backendId = "handoff";
  readonly supportsDefaultOptions = true;
  readonly #options: HandoffSandboxClientOptions;

  constructor(options: HandoffSandboxClientOptions = {}) {
    this.#options = options;
  }

  async create(
    args?: SandboxClientCreateArgs<HandoffSandboxClientOptions> | Manifest,
    manifestOptions?: HandoffSandboxClientOptions,
  ): Promise<HandoffSandboxSession> {
    const { manifest, options: given, snapshot } = normalizeSandboxClientCreateArgs(args, manifestOptions);
    // The runner asks for a local snapshot by default, and the workspace's versions already do its job.
    if (snapshot && !["noop", "local"].includes(snapshot.type)) unsupported(`a ${snapshot.type} snapshot`);
    assertSupported(manifest);
    const options = { ...this.#options, ...given };
    const { workspace = `agent-${randomBytes(8).toString("hex")}`, task = "main" } = options;
    const session = new HandoffSandboxSession({ workspace, task, manifest, terminals: {} }, options);
    await session.applyManifest(manifest);
    return session;
  }

  /** The state names the workspace and no sandbox, so there is nothing that could have gone. */
  async resume(
    state: HandoffSessionState,
    { clientOptions }: SandboxClientResumeOptions<HandoffSandboxClientOptions> = {},
  ): Promise<HandoffSandboxSession> {
    assertSupported(state.manifest);
    return new HandoffSandboxSession(state, { ...this.#options, ...clientOptions });
  }

  async serializeSessionState({
    workspace,
    task,
    terminals,
    manifest,
  }: HandoffSessionState): Promise<Record<string, unknown>> {
    return { workspace, task, terminals: structuredClone(terminals), manifest: manifestToJson(manifest) };
  }

  async deserializeSessionState(saved: Record<string, unknown>): Promise<HandoffSessionState> {
    const state = savedState.parse(saved);
    return { ...state, manifest: new Manifest(manifestFromJson(state.manifest)) };
  }
}

/** For `configureTools` of `shell` and `filesystem`. It makes each function call's id its idempotency key. */
export function withCallIds<Context>(tools: Tool<Context>[]): Tool<Context>[] {
  return tools.map((tool) => {
    if (tool.type !== "function") return tool;
    const invoke: typeof tool.invoke = (context, input, details) => {
      const id = details?.toolCall?.callId;
      const work = (): ReturnType<typeof tool.invoke> => tool.invoke(context, input, details);
      return id ? currentCall.run(new ToolCall(id), work) : work();
    };
    return { ...tool, invoke };
  });
}
