import { Readable } from "node:stream";
import { expect, test } from "vitest";
import { labelled } from "../../../../exporters/format/digest.js";
import { type Entry, encodeNode } from "../../../../exporters/format/tree.js";
import { operator, overriding, startService } from "../../../support/service.js";
import { upload } from "../../maintenance/world.js";
import { forking } from "./world.js";

/** What a service with nothing cached asks of the store to merge one file into `folders` × 1,000 files. */
async function requestsToMerge(folders: number) {
  const first = await startService();
  const staging = first.service.content(operator).stage();
  const file = await staging.addFile(Readable.from([Buffer.from("shared")]));
  const folder = async (name: string, entries: Entry[]): Promise<Entry> => {
    const { ref, bytes } = encodeNode(entries);
    await staging.addNode(ref.node, bytes);
    return { type: "folder", name, mode: 0o755, mtime: 1, ...ref };
  };
  const many = <T>(length: number, make: (index: number) => T) => Array.from({ length }, (_, index) => make(index));
  const leaves = (prefix: string) =>
    many(100, (n): Entry => ({ type: "file", name: `${prefix}-${n}`, mode: 0o644, mtime: 1, ...file }));
  const top: Entry[] = [];
  for (let a = 0; a < folders; a++) {
    const inner: Entry[] = [];
    for (let b = 0; b < 10; b++) inner.push(await folder(`${b}`, leaves(`${a}-${b}`)));
    top.push(await folder(`${a}`, inner));
  }
  const root = await folder("", top);
  await staging.finish();
  await first.run("main", { kind: "import", tree: labelled(root.node) });
  await forking(first).fork("main", "fork");
  for (const [workspace, prefix] of [
    ["fork", "1/1"],
    ["main", "2/2"],
  ]) {
    await first.run(workspace, { kind: "import", prefix, tree: await upload(first.service, { new: workspace }) });
  }
  await first.service.close();

  const counts = { requests: 0, bytesRead: 0 };
  const counting = (store) => {
    const counted =
      (name: string) =>
      (...given) => {
        counts.requests++;
        return store[name](...given);
      };
    const read = async (...given) => {
      const bytes = await counted("read")(...given);
      counts.bytesRead += bytes?.length ?? 0;
      return bytes;
    };
    return overriding(store, {
      read,
      ...Object.fromEntries(["create", "size", "list"].map((name) => [name, counted(name)])),
    });
  };
  const second = await startService({ env: first.env, seams: { store: counting } });
  Object.assign(counts, { requests: 0, bytesRead: 0 });
  const { handoff } = await forking(second).merge("main", "fork");
  const asked = { ...counts };
  const { tree } = await second.service.workspaces.version(operator, "main", handoff.version);
  expect(tree.count).toBe(folders * 1011 + 2);
  expect(await second.service.content(operator).reader.lookup(tree, "1/1/new")).toMatchObject({ size: 4 });
  await second.service.close();
  return asked;
}

test("merging a one-file fork of 200,000 files reads only what differs", async () => {
  const [small, large] = [await requestsToMerge(3), await requestsToMerge(200)];
  // The service's own upkeep may look at the store meanwhile.
  expect(large.requests).toBeLessThanOrEqual(small.requests + 6);
  expect(large.requests).toBeLessThan(40);
  // The folder records alone are over 25 MB.
  expect(large.bytesRead).toBeLessThan(250_000);
});
