import { randomUUID } from "node:crypto";
import { dirname } from "node:path";
import { combined, type Sample } from "./figures.js";
import type { Input } from "./inputs.js";
import { bash, type Env, timed } from "./processes.js";
import { measureExport, measureRestore, type Round } from "./round.js";

/** Each peer runs with its defaults, in a place of its own in the round's bucket. */
function setUp(round: Round): { env: Env; place: string } {
  const { minio, peers = {} } = round;
  const place = `handoff/${randomUUID()}`;
  const env = {
    ...minio,
    PATH: [...Object.values<string>(peers).map(dirname), process.env.PATH].join(":"),
    HOME: round.freshPath(),
    RESTIC_REPOSITORY: `s3:${minio.AWS_ENDPOINT_URL}/${place}`,
    RESTIC_PASSWORD: "benchmark",
    RCLONE_CONFIG_MINIO_TYPE: "s3",
    RCLONE_CONFIG_MINIO_PROVIDER: "Minio",
    RCLONE_CONFIG_MINIO_ENDPOINT: minio.AWS_ENDPOINT_URL,
    RCLONE_CONFIG_MINIO_ACCESS_KEY_ID: minio.AWS_ACCESS_KEY_ID,
    RCLONE_CONFIG_MINIO_SECRET_ACCESS_KEY: minio.AWS_SECRET_ACCESS_KEY,
    RCLONE_CONFIG_MINIO_NO_CHECK_BUCKET: "true",
  };
  return { env, place: `minio:${place}` };
}

/** Returns a way to back the input up again. Making the repository is not timed. */
export async function measureRestic(round: Round, input: Input): Promise<() => Promise<Sample>> {
  const { env } = setUp(round);
  const restic = (...args: string[]) => timed("restic", ["restic", "--quiet", ...args], env);
  const backup = () => restic("backup", input.path);
  await restic("init");
  await measureExport(round, input, "restic backup + check", async () =>
    combined(await backup(), await restic("check", "--read-data")),
  );
  await measureRestore(round, input, "restic restore", (target) =>
    restic("restore", `latest:${input.path}`, "--verify", "--target", target),
  );
  return backup;
}

export async function measureRclone(round: Round, input: Input): Promise<void> {
  const { env, place } = setUp(round);
  const rclone = (...args: string[]) => timed("rclone", ["rclone", "--quiet", "--links", ...args], env);
  await measureExport(round, input, "rclone copy + check", async () =>
    combined(await rclone("copy", input.path, place), await rclone("check", "--download", input.path, place)),
  );
}

/** The floor: neither direction verifies what was stored. */
export async function measureTar(round: Round, input: Input): Promise<void> {
  const { env, place } = setUp(round);
  const up = 'tar -C "$1" -c . | zstd -1 | rclone rcat --quiet --ignore-checksum --s3-disable-checksum "$2"';
  const down = 'mkdir "$1"; rclone cat --quiet "$2" | zstd -d | tar -C "$1" -x';
  const archive = `${place}/tree.tar.zst`;
  await measureExport(round, input, "tar + zstd up", () => timed("largest", bash(up, input.path, archive), env));
  await measureRestore(round, input, "tar + zstd down", (target) => timed("largest", bash(down, target, archive), env));
}
