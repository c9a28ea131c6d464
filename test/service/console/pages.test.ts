import { expect, test } from "vitest";
import { damage, noise } from "../http/api.js";
import { signIn, startConsole } from "./console.js";

async function asOperator(options = {}) {
  const started = await startConsole(options);
  return { ...started, visitor: await signIn(started.url, (await started.keyFor("operator")).key) };
}

test("previews and logs are bounded, and downloads are whole and inert", async () => {
  const { visitor, upload, sh } = await asOperator();
  // The limit of the preview falls inside a character.
  const long = `x${"é".repeat(400_000)}END`;
  await upload("w", "long.html", long);
  const { id } = await sh("w", "printf 'caf\\351' > latin; seq 1 400000");
  const tree = "/workspaces/w/versions/head";

  const preview = await visitor.get(`${tree}/files?path=long.html`);
  expect(preview.text).toContain(`>x${"é".repeat(131_071)}<`);
  expect(preview.text).toContain("only the start");
  expect(preview.headers.get("content-security-policy")).toMatch(
    /^default-src 'none'; script-src 'self'; style-src 'self';.*frame-ancestors 'none'$/,
  );
  expect((await visitor.get(`${tree}/files?path=latin`)).text).toContain("not UTF-8 text");
  expect((await visitor.get(`${tree}/files?path=../a`)).code).toBe("invalid_path");

  const download = await visitor.get(`${tree}/download?path=long.html`);
  expect(download.text).toBe(long);
  expect(Object.fromEntries(download.headers)).toMatchObject({
    "content-type": "application/octet-stream",
    "content-disposition": expect.stringMatching(/^attachment; filename="long.html"/),
    "content-security-policy": "sandbox; default-src 'none'",
    "x-content-type-options": "nosniff",
  });

  const { text } = await visitor.get(`/operations/${id}`);
  expect(text).toContain("399999\n400000\n");
  expect(text).toContain("Earlier output is in the download");
  expect(text.length).toBeLessThan(100_000);
  expect((await visitor.get(`/operations/${id}/log/stdout`)).text.split("\n")).toHaveLength(400_001);
});

test("damaged bytes cut a download, and leave an operation's page readable", async () => {
  const { visitor, upload, service } = await asOperator();
  const [small, large] = [noise(1000, "small"), noise(12 * 2 ** 20)];
  const { id } = await upload("w", "small", small);
  await upload("w", "large", large);
  await damage(service, small, "missing");
  await damage(service, large.subarray(-100), "corrupt");
  await expect(visitor.get("/workspaces/w/versions/head/download?path=large")).rejects.toMatchObject({
    cause: { code: "UND_ERR_SOCKET" },
  });
  expect((await visitor.get("/workspaces/w/versions/head/download?path=small")).code).toBe("content_missing");
  expect(await visitor.get(`/operations/${id}`)).toMatchObject({ status: 200, code: "content_missing" });
});

test("operations are filtered, and a bad filter is named", async () => {
  const { visitor, upload, run } = await asOperator();
  const done = await upload("one", "a", "a");
  const pending = await run("two", { kind: "write", path: "b", content: "b", task: "t", requireApproval: true });
  const listed = async (query: string) =>
    [...(await visitor.get(`/operations?${query}`)).text.matchAll(/<tr id="(\w+)"/g)].map(([, id]) => id);
  expect(await listed("workspace=&task=&state=")).toEqual([pending.id, done.id]);
  expect(await listed("workspace=one")).toEqual([done.id]);
  expect(await listed("task=t&state=awaiting_approval")).toEqual([pending.id]);
  expect(await listed("salvage=on")).toEqual([]);
  expect(await listed("workspace=three")).toEqual([]);
  expect((await visitor.get("/operations?state=asleep")).code).toBe("invalid_request");
  await visitor.post(`/operations/${pending.id}/cancel`);
  expect(await listed("state=cancelled")).toEqual([pending.id]);
});

test("a wait on the feed ends when the server closes", async () => {
  const { visitor, server, service } = await asOperator();
  const events = service.events;
  const waiting = new Promise((resolve) => {
    service.events = (actor, filter, wait) => {
      if (wait?.seconds > 0) resolve(undefined);
      return events(actor, filter, wait);
    };
  });
  const answer = visitor.get("/feed?cursor=now");
  await waiting;
  await server.close();
  expect((await answer).status).toBe(204);
});

test("a diff shows every line of odd files, whatever they are called", async () => {
  const { visitor, upload } = await asOperator();
  const name = "a\n@@ -1 +1 @@\n+b";
  await upload("w", name, "-- one\r\n\n@@ two\u2028\f");
  await upload("w", name, "++ one\r\n\n\\ three", { overwrite: true });
  const { text } = await visitor.get("/workspaces/w/versions/2/changes");
  const lines = [...text.matchAll(/<td><bdi dir="ltr">(.*?)<\/bdi>/g)].map(([, line]) => line.replace(/<.*?>/g, ""));
  const unfinished = "\\ No newline at end of file";
  expect(lines).toEqual([
    "--- one\\r",
    "+++ one\\r",
    " ",
    "-@@ two\\u{2028}\\u{c}",
    unfinished,
    "+\\ three",
    unfinished,
  ]);
});
