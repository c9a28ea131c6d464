import { z } from "zod";
import { commonSettings, nodeBinary } from "../base/provider.js";

export const schema = z
  .strictObject({
    adapter: z.literal("daytona"),
    snapshot: z.string().min(1).optional(),
    /** A container image, instead of a snapshot. */
    image: z.string().regex(/^\S+$/, "must be an image reference").optional(),
    /** Cores, and GiB of memory and disk. */
    resources: z
      .strictObject({ cpu: z.int().positive(), memory: z.int().positive(), disk: z.int().positive() })
      .partial()
      .optional(),
    apiUrl: z.url({ protocol: /^https?$/ }).optional(),
    /** The variable that holds the API key. */
    apiKeyEnv: z.string().default("DAYTONA_API_KEY"),
    target: z.string().optional(),
    network: z.boolean().default(true),
    /**
     * Minutes without a call before Daytona stops a sandbox; 0 is never. Too short, and an outage of the service
     * kills running actions; too long, and idle sandboxes cost money. The default outlasts the default timeout.
     */
    autoStopMinutes: z.int().nonnegative().default(75),
    /** Minutes before a stopped sandbox is archived, which keeps its files and frees its disk quota. */
    autoArchiveMinutes: z.int().positive().optional(),
    nodeBinary,
    ...commonSettings,
  })
  .refine(({ snapshot, image }) => !(snapshot && image), { path: ["image"], message: "cannot be set with snapshot" })
  .refine(({ image, resources }) => image || !resources, {
    path: ["resources"],
    message: "needs image, because a snapshot fixes its own",
  });

export type DaytonaEnvironment = z.output<typeof schema>;
