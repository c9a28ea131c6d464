import { join } from "node:path";
import { cache } from "../../infra/programs.js";

/** Where build.sh keeps what it makes. */
export const IMAGES = join(cache, "image");
export const HANDOFF = { name: "localhost/handoff:local", archive: join(IMAGES, "handoff.tar") };
export const SERVERS = { name: "servers", archive: join(IMAGES, "servers.tar") };
