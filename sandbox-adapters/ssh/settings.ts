import { z } from "zod";
import { absolutePath, commonSettings, nodeBinary } from "../base/provider.js";

export const schema = z.strictObject({
  adapter: z.literal("ssh"),
  host: z.string().regex(/^[^-\s]\S*$/, "must be a host name or an alias from your ssh config"),
  root: absolutePath,
  /** Used instead of the user's own ssh config. */
  configFile: absolutePath.optional(),
  isolation: z.enum(["bubblewrap", "none"]).default("none"),
  network: z.boolean().default(true),
  nodeBinary,
  ...commonSettings,
});

export type SshEnvironment = z.output<typeof schema>;
