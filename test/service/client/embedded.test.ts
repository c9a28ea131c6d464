import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { HandoffClient, openHandoff } from "../../../service/index.js";
import { tempFolder } from "../../support/cli.js";
import { startWorld } from "./world.js";

test("the main entry runs the service in process, and can serve it too", async () => {
  const [home, folder] = [await tempFolder(), await tempFolder({ "in.txt": "hello\n" })];
  const handoff = await openHandoff({ env: { PATH: process.env.PATH, HANDOFF_HOME: home } });
  try {
    const client = handoff.client("platform");
    await client.push(folder, "site");
    const turn = await client.run("site", { kind: "exec", command: ["cp", "in.txt", "out.txt"] });
    expect(turn).toMatchObject({ state: "completed", submittedBy: "platform" });

    const { url, firstKey } = await handoff.listen({ host: "127.0.0.1", port: 0 });
    await new HandoffClient({ url, apiKey: firstKey, home }).pull(folder, { workspace: "site" });
    expect(readFileSync(join(folder, "out.txt"), "utf8")).toBe("hello\n");
  } finally {
    await handoff.close();
  }
});

test("an upload goes on after an empty chunk", async () => {
  const { client, head } = await startWorld();
  async function* chunks() {
    yield* ["a", "", "b"].map((text) => Buffer.from(text));
  }
  await client.operations.wait((await client.files.upload("w", "f", chunks())).id);
  expect(await head()).toEqual({ f: "ab" });
});
