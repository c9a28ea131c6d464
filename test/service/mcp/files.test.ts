import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { startConsole } from "../console/console.js";
import { connectInProcess } from "./agent.js";

const PNG = readFileSync(new URL("../../../docs/images/console.png", import.meta.url));
const refused = (code: string) => ({ isError: true, error: { code } });

async function start() {
  const rig = await startConsole();
  return { ...rig, ...(await connectInProcess(rig.admin)) };
}

/** The lines of every page of an answer, none of which may be too long. */
async function allPages(call, tool: string, input: object) {
  const lines = [];
  for (let cursor: string | undefined, first = true; first || cursor; first = false) {
    const { text, nextCursor } = await call(tool, { ...input, cursor });
    expect(text.length).toBeLessThanOrEqual(40_000);
    lines.push(...text.split("\n").filter(Boolean));
    cursor = nextCursor;
  }
  return lines;
}

test("read gives a range of lines with their numbers, and says how to go on", async () => {
  const { call, upload } = await start();
  await upload("w", "f", `\ufeffone\r\n\ttwo\r\n${"x".repeat(1999)}😀 rest\r\nlast`);
  const read = (more: object, path = "f") => call("read", { path, ...more });
  expect(await read({ endLine: 2 })).toMatchObject({ text: "     1\tone\n     2\t\ttwo\n", lines: 4 });
  expect((await read({ startLine: 4, endLine: 99 })).text).toBe("     4\tlast\n");
  expect(await read({ startLine: 5 })).toMatchObject({ text: "", lines: 4, isError: false });
  const [, offset] = /x \[7 characters left out.* offset (\d+)\]\n$/.exec(
    (await read({ startLine: 3, endLine: 3 })).text,
  );
  expect((await read({ offset: Number(offset) })).text).toBe("😀 rest\r\nlast");
  expect(await read({ startLine: 3, endLine: 2 })).toMatchObject(refused("invalid_request"));
  expect(await read({ startLine: 1, offset: 2 })).toMatchObject(refused("invalid_request"));

  const { text: printed } = await call("run", { command: "seq 9000 > long; cat -n long | cksum" });
  let whole = "";
  for (let startLine = 1; startLine; ) {
    const piece = await read({ startLine }, "long");
    expect(piece.text.length).toBeLessThanOrEqual(40_000);
    whole += piece.text;
    startLine = piece.nextLine;
  }
  await call("write", { path: "numbered", content: whole });
  expect((await call("run", { command: "cksum < numbered" })).text).toBe(printed);
});

test("an image comes as an image, by its bytes and not its name", async () => {
  const { call, upload } = await start();
  await upload("w", "shot.jpg", PNG);
  await upload("w", "text.png", "GIF89a is a format");
  await upload("w", "huge.png", Buffer.concat([PNG, Buffer.alloc(4e6)]));
  const image = { type: "image", mimeType: "image/png", data: PNG.toString("base64") };
  expect(await call("read", { path: "shot.jpg", startLine: 1 })).toMatchObject({ image, text: "" });
  expect((await call("read", { path: "shot.jpg", encoding: "base64" })).text).toBe(image.data.slice(0, 40_000));
  expect(await call("read", { path: "text.png" })).toMatchObject({ image: undefined, text: "GIF89a is a format" });
  expect(await call("read", { path: "huge.png" })).toMatchObject(refused("limit_exceeded"));
});

test("every path may begin with /workspace, or with the folder that the sandbox really uses", async () => {
  const { call } = await start();
  const real = /^stdout:\n(.*)\n$/.exec((await call("run", { command: "pwd" })).text)[1];
  expect(real).not.toBe("/workspace");
  for (const [root, name] of [
    ["/workspace", "usual"],
    [real, "real"],
  ]) {
    const [folder, path] = [`${root}/${name}`, `${root}/${name}/f`];
    await call("write", { path, content: "one\n" });
    await call("edit", { path, old: "one", new: "two" });
    expect((await call("run", { command: "cp f g", cwd: folder, outputs: [`${folder}/g`] })).state).toBe("completed");
    expect((await call("read", { path })).text).toBe("two\n");
    expect((await call("list", { path: root })).text).toContain(`folder 8 ${name}`);
    expect((await call("diff", { path: `${folder}/` })).text).toContain(`added ${name}/g`);
    expect((await call("grep", { pattern: "two", path })).text).toBe(`${name}/f:1:two`);
    expect((await call("glob", { pattern: `${folder}/*`, path: folder })).text).toBe(`${name}/f\n${name}/g`);
    expect((await call("history", { path })).text).toMatch(
      /^version \d modified by task main: edit .*\n.* added .*write/,
    );
  }
  for (const path of ["/workspaces/usual/f", "/workspace/../usual/f", "/usual/f"]) {
    expect(await call("read", { path })).toMatchObject({ ...refused("invalid_path"), next: expect.any(String) });
  }
});

test("grep and glob page through everything, however long their lines are", async () => {
  const { call } = await start();
  const long = "n".repeat(200);
  const command = `mkdir d; cd d; for n in $(seq 250); do echo "Hit($n) ${long}" > ${long}$n.txt; done; echo 'hit' > ../a.md`;
  await call("run", { command });
  expect(new Set(await allPages(call, "grep", { pattern: "Hit\\(\\d+" })).size).toBe(250);
  expect(new Set(await allPages(call, "glob", { pattern: "*.txt" })).size).toBe(250);
  expect(new Set(await allPages(call, "list", { recursive: true })).size).toBe(252);
  expect((await call("grep", { pattern: "Hit(25)", regex: false })).matches).toBe(1);
  expect((await call("grep", { pattern: "HIT", ignoreCase: true, glob: "*.md" })).text).toBe("a.md:1:hit");
  expect((await call("grep", { pattern: "Hit(" })).isError).toBe(true);
  expect(await call("glob", { pattern: "*.md", version: 0 })).toMatchObject({
    entries: 0,
    next: expect.stringContaining("Nothing matches"),
  });
});

test("edit and patch show what they changed, and say what to do when they are refused", async () => {
  const { call, upload, files } = await start();
  await upload("w", "f", "a\nb\nb\n");
  const edit = (more: object) => call("edit", { path: "f", ...more });
  expect(await edit({ old: "b", new: "c" })).toMatchObject({
    ...refused("edit_ambiguous"),
    next: expect.stringContaining("set all"),
  });
  expect(await edit({ old: "     1\ta", new: "c" })).toMatchObject({ next: expect.stringContaining("line numbers") });
  expect(await edit({ old: "a" })).toMatchObject(refused("invalid_request"));
  expect(await edit({ all: true, edits: [{ old: "a", new: "" }] })).toMatchObject(refused("invalid_request"));
  const edits = [
    { old: "b", new: "c", all: true },
    { old: "a\n", new: "" },
  ];
  expect((await edit({ edits })).text).toContain("@@ -1,3 +1,2 @@\n-a\n-b\n-b\n+c\n+c\n");
  const patch = "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n-c\n+d\n c\n";
  expect((await call("patch", { patch })).text).toContain("+d\n");
  expect(await call("patch", { patch })).toMatchObject({ ...refused("patch_rejected"), next: expect.any(String) });
  expect(await files("w")).toEqual({ f: "d\nc\n" });
});

test("an agent's own edit counts as seen, but not a change that was made around it", async () => {
  const { call, upload } = await start();
  const overwrite = () => call("write", { path: "f", content: "a b", overwrite: true });
  await upload("w", "f", "a b");
  await call("read", { path: "f", startLine: 1 });
  await call("edit", { path: "f", old: "a", new: "A" });
  expect((await overwrite()).state).toBe("completed");
  await upload("w", "f", "a theirs", { overwrite: true });
  expect((await call("edit", { path: "f", old: "a", new: "A" })).state).toBe("completed");
  expect(await overwrite()).toMatchObject(refused("target_changed"));
});
