import { z } from "zod";
import { absolutePath, commonSettings, nodeBinary } from "../base/provider.js";

export const schema = z
  .strictObject({
    adapter: z.literal("docker"),
    image: z.string().regex(/^\w[\w.:@-]*(\/\w[\w.:@-]*)*$/, "must be an image reference"),
    /** Docker's or Podman's socket. Default: the one that DOCKER_HOST names, else Docker's usual one. */
    socket: absolutePath.optional(),
    network: z.boolean().default(true),
    /** One of the engine's networks. Default: `bridge`. */
    networkName: z
      .string()
      .regex(/^(?!host$|none$)\w[\w.-]*$/, "must name a network that you made in the engine")
      .optional(),
    resources: z
      .strictObject({
        /** Cores. */
        cpu: z.number().min(0.01),
        /** GiB, with no swap. */
        memory: z.number().min(0.25, "must be at least 0.25 GiB, to leave room for the runner"),
        /** Processes and threads. */
        processes: z.int().min(64, "must be at least 64, to leave room for the runner's threads"),
        disk: z.never("cannot be enforced on Docker; put the engine's data on a disk of its own"),
      })
      .partial()
      .optional(),
    /** A name or `uid:gid`. Default: the image's user. */
    user: z.string().min(1).optional(),
    /** Linux capabilities to grant. Default: none. */
    capabilities: z
      .array(z.string().regex(/^(?!(CAP_)?ALL$)[A-Z_]+$/, "must name one capability, such as CHOWN"))
      .optional(),
    /** A runtime that the engine has, such as gVisor's `runsc`. */
    runtime: z.string().min(1).optional(),
    nodeBinary,
    ...commonSettings,
  })
  .refine(({ network, networkName }) => network || !networkName, {
    path: ["networkName"],
    message: 'cannot be set with "network": false',
  });

export type DockerEnvironment = z.output<typeof schema>;
