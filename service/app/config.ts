import { readFile } from "node:fs/promises";
import { type ParseError, parse, printParseErrorCode, visit } from "jsonc-parser";
import { z } from "zod";
import { HandoffError, messageOf } from "../../common/errors.js";
import { MIB } from "../../exporters/format/limits.js";
import { environmentSchema } from "../../sandbox-adapters/environments.js";
import { name, operationKind, settingsRequest } from "../api/requests.js";

const seconds = z.number().positive();

const configSchema = z
  .strictObject({
    $schema: z.string().optional(),
    /** Where browsers reach the service, for links. Default: the address that the request was sent to. */
    publicUrl: z.url({ protocol: /^https?$/ }).optional(),
    /** Previews are served as its subdomains, with the scheme and port of `publicUrl`. Default: under `localhost`. */
    previewDomain: z
      .string()
      .toLowerCase()
      .regex(
        /^(?!.*\.\d+$)([a-z0-9-]{1,63}\.)*[a-z0-9-]{1,63}$/,
        "must be a bare domain name, like previews.example.com",
      )
      .max(220)
      .optional(),
    defaultEnvironment: name.optional(),
    environments: z.record(name, environmentSchema).prefault({ local: { adapter: "local" } }),
    secrets: z
      .record(
        z.string(),
        z.strictObject({
          /** The service's variable that holds the value. */
          env: z.string(),
          /** Default: only the default tenant. */
          tenants: z.array(name).default(["default"]),
        }),
      )
      .default({}),
    approval: z
      .strictObject({ required: z.array(operationKind).default([]), ttlSeconds: seconds.default(900) })
      .prefault({}),
    /** The settings that a new workspace starts with. A fork has its source's instead. */
    workspaceDefaults: settingsRequest.default({}),
    webhooks: z
      .strictObject({
        /** Host names and addresses that a webhook may reach although they are not public. */
        allowHosts: z
          .array(z.union([z.hostname(), z.ipv6()], "must be a host name or an address, with no scheme or port"))
          .default([]),
        /** For one attempt, from resolving the name to the end of the answer. */
        timeoutSeconds: seconds.max(300).default(15),
        /** The delay after a first failure. It doubles with each further one. */
        retrySeconds: seconds.default(1),
      })
      .prefault({}),
    limits: z
      .strictObject({
        /** For each API key, in each API process. */
        requestsPerMinute: z.int().positive().default(60_000),
        /** For each client address, in each API process. */
        failedAuthPerMinute: z.int().positive().default(120),
        jsonBodyBytes: z
          .int()
          .positive()
          .default(16 * MIB),
        /** Packs that one API process reads at once. Each is whole in memory, and one tenant gets half of them. */
        packUploads: z.int().min(2).default(12),
        /** Open at once to one process, in each API process. */
        previewConnections: z.int().positive().default(256),
        sandboxesPerTenant: z.int().positive().default(256),
        /** Shorter frees quota sooner; longer spares the next turn a restore and a `setup`. */
        idleSeconds: seconds.default(1800),
        /** Shorter loses less of a lost sandbox's carried paths; longer scans them less often. */
        carryIdleSeconds: z.number().min(0).default(5),
        /** Takes the place of `idleSeconds` for a sandbox with a live process, if it is longer. */
        processIdleSeconds: seconds.default(8 * 3600),
        /** Shorter frees processes sooner when a worker dies; longer spares a second checkpoint when the store is slow. */
        pauseSeconds: seconds.max(600).default(10),
        /** Shorter calls a person for a passing outage; longer leaves a lost sandbox's task waiting in silence. */
        unreachableSeconds: seconds.default(120),
      })
      .prefault({}),
  })
  .transform((config, context) => {
    const names = Object.keys(config.environments);
    const defaultEnvironment = config.defaultEnvironment ?? (names.length === 1 ? (names[0] as string) : "local");
    const expectEnvironment = (given: string | null | undefined, ...path: string[]): void => {
      const message = `must be one of the environments (${names.join(", ") || "there are none"})`;
      if (given && !names.includes(given)) context.addIssue({ code: "custom", path, message });
    };
    expectEnvironment(defaultEnvironment, "defaultEnvironment");
    expectEnvironment(config.workspaceDefaults.environment, "workspaceDefaults", "environment");
    return { ...config, defaultEnvironment };
  });

export type Config = z.output<typeof configSchema>;

/** Reads JSON, with comments and trailing commas allowed. With no file, there is one `local` environment. */
export async function loadConfig(file: string | undefined): Promise<Config> {
  if (!file) return configSchema.parse({});
  const refuse = (why: string): HandoffError => new HandoffError("invalid_config", `${file}: ${why}`);
  let text: string;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(await readFile(file));
  } catch (error) {
    throw refuse(`cannot be read as UTF-8 text: ${messageOf(error)}`);
  }
  const lineAt = (offset: number): number => text.slice(0, offset).split("\n").length;
  const errors: ParseError[] = [];
  const value: unknown = parse(text, errors, { allowTrailingComma: true });
  if (errors[0]) throw refuse(`line ${lineAt(errors[0].offset)}: not JSON (${printParseErrorCode(errors[0].error)})`);

  // A second "approval" would silently replace the first.
  const seen = new Set<string>();
  visit(text, {
    onObjectProperty(property, offset, _length, _line, _column, parents) {
      const path = JSON.stringify([...parents(), property]);
      if (seen.has(path)) throw refuse(`line ${lineAt(offset)}: ${JSON.stringify(property)} appears twice`);
      seen.add(path);
    },
  });

  const parsed = configSchema.safeParse(value);
  if (parsed.success) return parsed.data;
  throw refuse(
    parsed.error.issues.map(({ path, message }) => `${path.join(".") || "top level"}: ${message}`).join("; "),
  );
}
