import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { describe, test } from "vitest";
import { permissionCases, properties } from "./owner-cases.js";

const SEED = Number(process.env.HANDOFF_TEST_SEED ?? 20261225);

test.each(Object.keys(properties))("%s", (name) => properties[name](SEED));

describe("as an ordinary user", () => {
  const script = fileURLToPath(new URL("ordinary-user.ts", import.meta.url));
  test.each(Object.keys({ ...properties, ...permissionCases }))("%s", async (name) => {
    await promisify(execFile)(process.execPath, ["--import", "tsx", script, name, String(SEED + 1)]);
  });
});
