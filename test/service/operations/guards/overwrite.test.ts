import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { stacks } from "../../../support/servers.js";
import { snapshot } from "../../../support/trees.js";
import { scratch, tarOf } from "../../http/api.js";
import { sh, startWorld } from "./world.js";

const REFUSED = { state: "failed", error: { code: "target_exists" }, handoff: null };
const SOURCES = "mkdir -p from/folder; echo new > from/file; echo new > from/folder/inner; ln -s new from/link";
const TARGETS = "mkdir -p folder empty; echo old > file; echo old > folder/inner; ln -s nowhere dangling";

describe.each(stacks)("overwrite: false on the $name stack", ({ env }) => {
  test.each(["write", "copy", "move", "import"])("%s makes an absent target and spares any other", async (kind) => {
    const { agent, diskOf } = await startWorld({ env: await env() });
    await agent.run(sh(`${SOURCES}; ${TARGETS}`));
    const attempt = (source: string, target: string) => {
      if (kind === "write") return agent.submit({ kind, path: target, content: "new\n" });
      if (kind !== "import") return agent.submit({ kind, source: `from/${source}`, destination: target });
      const tar = tarOf(`${SOURCES}; mv from/${source} ${target}; rm -r from`);
      return agent.ok("POST", "/workspaces/w/imports?wait=60", tar);
    };
    const sources = kind === "write" ? ["file"] : ["file", "folder", "link"];
    const disk = await diskOf();
    const before = snapshot(disk, { times: false });
    for (const source of sources) {
      for (const target of ["file", "folder", "empty", "dangling"]) {
        // An imported folder is laid over an existing one, and only the paths inside can clash.
        if (kind === "import" && source === "folder" && target === "empty") continue;
        expect(await attempt(source, target), `${source} onto ${target}`).toMatchObject(REFUSED);
        expect(snapshot(disk, { times: false })).toEqual(before);
      }
    }
    expect((await agent.head()).head).toBe(1);

    const entries = async (path: string) =>
      (await agent.all(`/workspaces/w/versions/head/tree?path=${path}`)).map(({ type, digest }) => [type, digest]);
    for (const source of sources) {
      const expected = await entries(`from/${source}`);
      expect((await attempt(source, `absent-${source}`)).state).toBe("completed");
      expect(await entries(`absent-${source}`)).toEqual(expected);
    }
    expect(await entries("from")).toHaveLength(kind === "move" ? 0 : 3);
  });

  test("a file that only the sandbox has, because it is excluded, is spared too", async () => {
    const { admin, agent, diskOf } = await startWorld({ env: await env() });
    await admin.ok("PUT", "/workspaces/w", { exclude: ["*.log"] });
    await agent.run(sh("echo precious > run.log; echo new > a"));
    const before = snapshot(await diskOf(), { times: false });
    const refused = await agent.submit({ kind: "write", path: "run.log", content: "new" });
    expect(refused).toMatchObject({ ...REFUSED, effect: "none" });
    expect(await agent.submit({ kind: "move", source: "a", destination: "run.log" })).toMatchObject(REFUSED);
    expect(snapshot(await diskOf(), { times: false })).toEqual(before);
  });

  test("no file operation follows a link out of the workspace", async () => {
    const { agent } = await startWorld({ env: await env() });
    const outside = scratch();
    writeFileSync(join(outside, "theirs"), "theirs");
    const before = snapshot(outside);
    await agent.run(sh(`ln -s ${outside} out; ln -s ${outside}/theirs direct; echo mine > a`));
    const escapes = [
      { kind: "write", path: "out/theirs", content: "x", overwrite: true },
      { kind: "write", path: "out/new/file", content: "x" },
      { kind: "copy", source: "out/theirs", destination: "stolen" },
      { kind: "copy", source: "a", destination: "out/a" },
      { kind: "move", source: "out/theirs", destination: "stolen" },
      { kind: "move", source: "a", destination: "out/theirs", overwrite: true },
      { kind: "delete", path: "out/theirs" },
    ];
    for (const request of escapes) expect((await agent.submit(request)).state, JSON.stringify(request)).toBe("failed");
    expect(await agent.ok("PUT", "/workspaces/w/files/out/new?wait=60", "x")).toMatchObject(REFUSED);
    expect((await agent.head()).head).toBe(1);

    await agent.run({ kind: "copy", source: "direct", destination: "copied" });
    await agent.run({ kind: "write", path: "direct", content: "replaces the link", overwrite: true });
    await agent.run({ kind: "delete", path: "out", recursive: true });
    expect((await agent.all("/workspaces/w/versions/head/tree?")).map(({ path, type }) => `${type} ${path}`)).toEqual([
      "file a",
      "link copied",
      "file direct",
    ]);
    expect(snapshot(outside)).toEqual(before);
  });
});
