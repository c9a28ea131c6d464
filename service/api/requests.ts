import { z } from "zod";
import { messageOf } from "../../common/errors.js";
import { MIB } from "../../exporters/format/limits.js";
import { parsePath } from "../../exporters/format/names.js";

/** Workspaces, tasks, tenants and environments. Safe in a URL, a store key and a shell. */
export const name = z
  .string()
  .regex(
    /^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$/,
    "must be 1 to 100 letters, digits, '.', '_' or '-', starting with a letter or digit",
  );
export const digest = z.string().regex(/^sha256:[0-9a-f]{64}$/, "must be sha256: and 64 lowercase hex digits");
export const role = z.enum(["reader", "agent", "approver", "operator"]);

const text = z.string().refine((value) => !/[\0\p{Cs}]/u.test(value), "must not contain NUL or a lone surrogate");
const variable = z.string().regex(/^[A-Za-z_][A-Za-z0-9_]*$/, "must be a variable name");
const note = text.max(2000).optional();

/** A normalised path inside the workspace. The root is ".". */
export const path = z.string().transform((value, context) => {
  try {
    return parsePath(value) || ".";
  } catch (error) {
    context.addIssue({ code: "custom", message: messageOf(error), params: { code: "invalid_path" } });
    return z.NEVER;
  }
});
/** A request spells the workspace's root "."; a tree spells it "". */
export function treePath(path: string): string {
  return path === "." ? "" : path;
}

const entryPath = path.refine((value) => value !== ".", {
  message: "must name something inside the workspace, not its root",
  params: { code: "invalid_path" },
});

const output = z.strictObject({
  path: entryPath,
  clean: z.boolean().default(false),
  allowUnchanged: z.boolean().default(false),
  allowEmpty: z.boolean().default(false),
  optional: z.boolean().default(false),
});

const every = { task: name.default("main"), requireApproval: z.boolean().default(false) };
const inSandbox = { ...every, environment: name.optional() };
const overwrite = z.boolean().default(false);
export const versionNumber = z
  .int()
  .min(0)
  .max(2 ** 31 - 1);
export const tagName = name.regex(/^(?!(head|\d+)$)/, 'must be neither "head" nor all digits');
/** A version's number, `head`, or a tag. */
export type VersionRef = number | "head" | (string & {});
export const versionRef: z.ZodType<VersionRef, VersionRef> = z
  .union([versionNumber, z.literal("head"), tagName], 'must be a version number, "head" or a tag')
  .meta({ id: "VersionRef" });

export function isTag(ref: VersionRef): ref is string {
  return typeof ref === "string" && ref !== "head";
}

const encoding = z.enum(["utf8", "base64"]).default("utf8");

function isIn(encoding: "utf8" | "base64", content: string): boolean {
  return encoding === "utf8" ? !/\p{Cs}/u.test(content) : z.base64().safeParse(content).success;
}

const fileContent = { content: z.string().max(12 * MIB, "is too long for a write; import the file instead"), encoding };
const NOT_ENCODED = { path: ["content"], message: "is not valid in the stated encoding" };
const isEncoded = (given: { content: string; encoding: "utf8" | "base64" }): boolean =>
  isIn(given.encoding, given.content);

const approvalPaths = z.array(path).max(1000).optional();
const timeoutSeconds = z
  .number()
  .positive()
  .max(7 * 86_400);
const command = {
  command: z
    .array(text)
    .min(1)
    .refine(([program]) => program !== "", "must start with a program"),
  cwd: path.default("."),
  env: z.record(variable, text).default({}),
  secrets: z.array(variable).max(100).default([]),
};

const exec = z.strictObject({
  kind: z.literal("exec"),
  ...inSandbox,
  ...command,
  timeoutSeconds: timeoutSeconds.default(3600),
  outputs: z.array(output).max(1000).default([]),
  successExitCodes: z.array(z.int().min(0).max(255)).min(1).default([0]),
  onFailure: z
    .enum(["salvage", "keep"])
    .optional()
    .describe("Default: `salvage`, or `keep` beside a process. There an explicit `salvage` is refused."),
  maxOutputBytes: z
    .int()
    .positive()
    .default(16 * MIB),
  tolerate: z.array(z.literal("output_limit")).default([]),
  approvalPaths,
  stdin: z
    .strictObject({ content: z.string().max(12 * MIB, "is too long for stdin; import the file instead"), encoding })
    .refine(isEncoded, NOT_ENCODED)
    .optional(),
  background: z.enum(["kill", "keep"]).optional().describe("With `keep`, what it leaves running becomes a process"),
});

const start = z.strictObject({
  kind: z.literal("start"),
  ...inSandbox,
  name,
  ...command,
  port: z.int().min(1).max(65_535).optional().describe("It completes once something listens here"),
  tty: z.boolean().default(false),
  restart: z.boolean().default(false).describe("Your word that the command is safe to start again"),
  timeoutSeconds: timeoutSeconds.default(120).describe("How long to wait for the port"),
  approvalPaths,
});

const input = z
  .strictObject({
    kind: z.literal("input"),
    ...every,
    process: name.describe("The name of a live process of the task"),
    content: z.string().default(""),
    encoding,
    close: z.boolean().default(false).describe("Then end its input"),
    waitMs: z.int().min(0).max(600_000).default(1000).describe("The longest wait for its answer"),
    approvalPaths,
  })
  .refine(isEncoded, NOT_ENCODED)
  .refine(({ content, encoding }) => Buffer.byteLength(content, encoding) <= MIB, {
    path: ["content"],
    message: "is more than the 1 MiB that one input may be; send it in parts",
    params: { code: "limit_exceeded" },
  });

const write = z
  .strictObject({
    kind: z.literal("write"),
    ...inSandbox,
    path: entryPath,
    ...fileContent,
    overwrite,
    ifDigest: digest.optional().describe("Replace the file only if this is still its digest; needs no `overwrite`"),
  })
  .refine(isEncoded, NOT_ENCODED);

const editedText = z.string().refine((value) => isIn("utf8", value), "must not contain a lone surrogate");
const replacement = z.strictObject({
  old: editedText.min(1, "must not be empty; a write makes a new file"),
  new: editedText,
  all: z.boolean().default(false).describe("Replace it wherever it is. Otherwise it must be there exactly once."),
});
const edit = z.strictObject({
  kind: z.literal("edit"),
  ...inSandbox,
  path: entryPath,
  edits: z.array(replacement).min(1).max(1000).describe("Each is made to the result of the one before"),
  ifDigest: digest.optional().describe("Edit the file only if this is still its digest"),
});
const patch = z
  .strictObject({
    kind: z.literal("patch"),
    ...inSandbox,
    patch: z
      .string()
      .max(12 * MIB, "is too long for a patch; import the files instead")
      .describe("A unified diff of one or more files, as `git diff` or `diff -u` prints it"),
    encoding,
  })
  .refine(({ patch, encoding }) => isIn(encoding, patch), {
    path: ["patch"],
    message: "is not valid in the stated encoding",
  });

const transfer = { ...inSandbox, source: entryPath, destination: entryPath, overwrite };
const copy = z.strictObject({ kind: z.literal("copy"), ...transfer });
const move = z.strictObject({ kind: z.literal("move"), ...transfer });
const remove = z.strictObject({
  kind: z.literal("delete"),
  ...inSandbox,
  path: entryPath,
  recursive: z.boolean().default(false),
});
// A checkpoint changes no file, so it cannot clean one.
const checkpoint = z.strictObject({
  kind: z.literal("checkpoint"),
  ...every,
  outputs: z
    .array(output.omit({ clean: true }))
    .max(1000)
    .default([]),
});
const revert = z.strictObject({
  kind: z.literal("revert"),
  ...every,
  version: versionRef,
  baseVersion: versionRef.optional(),
});
const importFrom = z.union(
  [
    z.strictObject({ workspace: name, version: versionRef.default("head"), path: path.default(".") }),
    z.strictObject({ operation: text.min(1).max(100), path: path.default(".") }),
  ],
  {
    // Both forms have a path, so what is wrong with one can be said whichever was meant.
    error: ({ errors }) =>
      errors.flat().find((issue) => issue.path[0] === "path")?.message ??
      "must be { workspace, version?, path? } or { operation, path? }",
  },
);
const importTree = z
  .strictObject({
    kind: z.literal("import"),
    ...every,
    tree: digest.optional().describe("The root node of an uploaded tree"),
    from: importFrom.optional().describe("Instead of `tree`: a folder's content or a file that the tenant has stored"),
    mode: z.enum(["overlay", "replace"]).default("overlay"),
    prefix: path.default("."),
    overwrite,
    baseVersion: versionRef.optional(),
    baseOperation: text.optional().describe("Merge from what this earlier operation left, before it was itself merged"),
  })
  .refine((request) => request.baseVersion === undefined || request.baseOperation === undefined, {
    path: ["baseOperation"],
    message: "cannot be combined with baseVersion",
  })
  .refine((request) => (request.tree === undefined) !== (request.from === undefined), {
    path: ["tree"],
    message: "give either tree or from",
  });

const merge = z.strictObject({
  kind: z.literal("merge"),
  ...every,
  from: z
    .strictObject({ workspace: name, version: versionRef.optional().describe("Default: its head at submission") })
    .describe("A fork of this workspace, the workspace that it is a fork of, or another relative"),
});

export const operationRequest = z
  .discriminatedUnion("kind", [
    exec,
    start,
    input,
    write,
    edit,
    patch,
    copy,
    move,
    remove,
    checkpoint,
    revert,
    importTree,
    merge,
  ])
  .meta({ id: "OperationRequest" });
export const operationKind = z.enum(operationRequest.options.map(({ shape }) => shape.kind.value));

export const approvalPolicy = z.strictObject({
  required: z.array(operationKind).default([]),
  ttlSeconds: z
    .number()
    .positive()
    .max(30 * 86_400)
    .optional(),
});

/** Matching a path takes its depth to the power of this. */
const MAX_DOUBLE_STARS = 3;
const pattern = text
  .max(4096)
  .refine((given) => given.split("**").length <= MAX_DOUBLE_STARS + 1, `may have ** at most ${MAX_DOUBLE_STARS} times`);
const patterns = z.array(pattern).max(10_000);
const carriedPattern = pattern
  .refine((given) => !/^!?(?:~|\.)?\/*\s*$/.test(given), "must name something, such as node_modules/ or ~/.gitconfig")
  .refine(
    (given) => !/(?:^!?|\/)\.\.?(?:\/|$)/.test(given),
    "must not have . or .. in it; /x is x at the workspace's root",
  );

export const mergeSetting = z.enum(["paths", "lines"]).describe("With `lines`, text files and git repositories merge");
export const resolverSetting = z
  .enum(["operator", "submitter"])
  .describe("With `submitter`, an agent may end a conflict of its own");

/** Fields left out keep their value; null returns one to its default. */
export const settingsRequest = z.strictObject({
  environment: name.nullish(),
  approval: approvalPolicy.nullish(),
  exclude: patterns.nullish(),
  carry: z.array(carriedPattern).max(1000).nullish(),
  carryAcrossEnvironments: z.boolean().nullish(),
  cache: patterns.nullish(),
  merge: mergeSetting.nullish(),
  resolver: resolverSetting.nullish(),
  retention: z
    .strictObject({ keepVersions: z.int().positive().optional(), keepDays: z.number().positive().optional() })
    .nullish(),
});

export const forkRequest = z.strictObject({ name, version: versionRef.optional() });
export const tagRequest = z.strictObject({
  version: versionRef.default("head"),
  move: z.boolean().default(false).describe("Needed if the tag names another version"),
});
export const approveRequest = z.strictObject({ digest });
export const rejectRequest = z.strictObject({ reason: note });
export const reviewRequest = z.strictObject({
  verdict: z.enum(["accept", "decline"]),
  treeDigest: digest.optional().describe("The tree the reviewer saw; refused if it is not the operation's"),
  note,
});
export const resolveRequest = z.strictObject({ hold: digest.optional().describe("Default: the open hold") });
export const discardRequest = z.strictObject({ acknowledgeLoss: z.literal(true) });
export const reExecuteRequest = z.strictObject({ hold: digest, acknowledgeRepeatedEffects: z.literal(true) });
const namedChoice = z.enum(["operation", "head", "lines"]);
const choice = z.union(
  [namedChoice, z.strictObject(fileContent).refine(isEncoded, NOT_ENCODED)],
  'must be "operation", "head", "lines" or { content, encoding }',
);
export const mergeRequest = z.strictObject({
  hold: digest,
  choices: z
    .record(z.string(), choice)
    .default({})
    .describe("For each path a side, `lines` to merge it by line, or the content that it is to have"),
  rest: namedChoice.optional().describe("The choice for every other conflict with `head`"),
  head: versionNumber
    .optional()
    .describe(
      "The version the chooser saw, by default the one that the hold names; refused if a chosen path has changed since",
    ),
});
export const attachRequest = z.strictObject({
  environment: name.optional(),
  externalId: text.min(1).max(4096).optional(),
  root: text.startsWith("/", "must be an absolute path").max(4096),
  workspace: name,
  task: name.default("main"),
  mode: z.enum(["adopt", "restore"]).default("adopt"),
});
export const drainRequest = z.strictObject({ to: name.optional(), dryRun: z.boolean().default(false) });
export const gcRequest = z.strictObject({
  dryRun: z.boolean().default(false),
  graceSeconds: z.number().min(0).default(3600),
});
export const scrubRequest = z.strictObject({ sample: z.number().positive().max(1).default(1) });

/** As a caller writes it. */
export type OperationInput = z.input<typeof operationRequest>;
/** With defaults applied. */
export type OperationRequest = WithServiceFields<z.output<typeof operationRequest>>;
type WithServiceFields<Request> = Request extends { kind: infer Kind extends keyof ServiceFields }
  ? Request & ServiceFields[Kind]
  : Request;
/** What only the service puts in a request. `before` is the operation that waits for this one. */
interface ServiceFields {
  /** The caller wrote `onFailure: "salvage"`, and did not only get it by default. */
  exec: { mustSalvage?: true };
  start: { restarts?: string; before?: string };
  /** The names of the processes whose writes it stores. */
  checkpoint: { processes?: string[]; before?: string };
}
export type RequestOf<Kind extends OperationRequest["kind"]> = Extract<OperationRequest, { kind: Kind }>;
export type Choice = z.input<typeof choice>;
export type NamedChoice = z.input<typeof namedChoice>;
export type Role = z.output<typeof role>;
export type SettingsRequest = z.output<typeof settingsRequest>;
export type ImportFrom = z.output<typeof importFrom>;
