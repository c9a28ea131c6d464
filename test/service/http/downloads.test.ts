import { describe, expect, test, vi } from "vitest";
import { stacks } from "../../support/servers.js";
import { damage, noise, sha256, startApi, tarOf } from "./api.js";

const FILES = "/workspaces/w/versions/head/files";
const MIB = 2 ** 20;

describe.each(stacks)("downloads on the $name stack", ({ env }) => {
  test("a streamed file comes back whole and in ranges", async () => {
    const { admin } = await startApi({ env: await env() });
    const bytes = noise(9 * MIB);
    const operation = await admin.put("a/b.bin", new Blob([bytes]).stream());
    const get = (headers = {}, method = "GET") => admin.send(method, `${FILES}/a/b.bin`, undefined, headers);

    const whole = await get();
    const etag = `"${sha256(bytes)}"`;
    expect(sha256(whole.bytes)).toBe(sha256(bytes));
    expect(sha256(await admin.get(`/operations/${operation.id}/files/a/b.bin`))).toBe(sha256(bytes));
    const promised = {
      etag,
      "content-length": String(bytes.length),
      "repr-digest": `sha-256=:${Buffer.from(sha256(bytes).slice(7), "hex").toString("base64")}:`,
    };
    expect(Object.fromEntries(whole.headers)).toMatchObject(promised);
    expect(Object.fromEntries((await get({}, "HEAD")).headers)).toMatchObject(promised);

    const ranges = {
      "0-0": [0, 1],
      [`${4 * MIB - 2}-${4 * MIB + 1}`]: [4 * MIB - 2, 4 * MIB + 2],
      [`${8 * MIB}-`]: [8 * MIB, 9 * MIB],
      "-5": [9 * MIB - 5, 9 * MIB],
      "-99999999": [0, 9 * MIB],
      [`${9 * MIB - 1}-99999999`]: [9 * MIB - 1, 9 * MIB],
    };
    for (const [range, [start, end]] of Object.entries(ranges)) {
      const part = await get({ range: `bytes=${range}`, "if-range": etag });
      expect([part.status, part.headers.get("content-range"), sha256(part.bytes)]).toEqual([
        206,
        `bytes ${start}-${end - 1}/${bytes.length}`,
        sha256(bytes.subarray(start, end)),
      ]);
    }
    const past = await get({ range: `bytes=${9 * MIB}-` });
    expect([past.status, past.headers.get("content-range")]).toEqual([416, `bytes */${bytes.length}`]);
    for (const headers of [
      { range: "bytes=0-1", "if-range": '"old"' },
      { range: "bytes=0-1,5-6" },
      { range: "a=1-2" },
    ]) {
      expect((await get(headers, "HEAD")).status).toBe(200);
    }
    expect((await get({ "if-none-match": `"x", W/${etag}` })).status).toBe(304);
    expect((await get({ "if-match": '"old"' })).status).toBe(412);
  });

  test.each(["missing", "corrupt"])("%s bytes give a problem at the start and a cut later", async (how) => {
    const { admin, service } = await startApi({ env: await env() });
    const bytes = noise(9 * MIB);
    await admin.put("a", bytes);
    await admin.put("empty", "");
    await damage(service, bytes.subarray(4 * MIB + 10, 4 * MIB + 99), how);
    const range = how === "missing" ? "bytes=0-" : `bytes=${4 * MIB}-`;
    expect((await admin.send("GET", `${FILES}/a`, undefined, { range })).code).toBe(`content_${how}`);
    if (how === "corrupt") await expect(admin.get(`${FILES}/a`)).rejects.toThrow(/terminated|fetch failed/);
    expect(await admin.get(`${FILES}/empty`)).toHaveLength(0);
  });

  test("a link opens one version of one file until it expires or its key is revoked", async () => {
    const { admin, as, stranger, service } = await startApi({ env: await env() });
    await admin.put("a.txt", "first");
    const reader = await as("reader");
    const make = async (by) => (await by.ok("POST", "/links", { workspace: "w", path: "a.txt", ttlSeconds: 60 })).url;
    const [own, readers] = await Promise.all([make(admin), make(reader)]);
    await admin.put("a.txt", "second");
    expect(String(await stranger.get(`${readers}?utm_source=mail`))).toBe("first");
    expect(String((await stranger.send("GET", own, undefined, { range: "bytes=1-2" })).bytes)).toBe("ir");

    const [base, payload, signature] = /^(.*\/)(.*)\.(.*)$/.exec(own).slice(1);
    const grant = JSON.parse(Buffer.from(payload, "base64url").toString());
    const edited = Buffer.from(JSON.stringify({ ...grant, version: 2 })).toString("base64url");
    for (const url of [`${base}${edited}.${signature}`, own.slice(0, -1), `${own}.x`, base + payload]) {
      expect((await stranger.send("GET", url)).code).toBe("link_not_found");
    }

    await admin.ok("DELETE", `/keys/${reader.id}`);
    expect([(await stranger.send("GET", readers)).status, (await stranger.send("GET", own)).status]).toEqual([
      404, 200,
    ]);
    vi.spyOn(service.context, "now").mockReturnValue(Date.now() + 61_000);
    expect((await stranger.send("GET", own)).code).toBe("link_expired");
  });
});

test("a link dies with its workspace, and a new one of that name does not revive it", async () => {
  const { admin, stranger, url } = await startApi({ config: { publicUrl: "https://files.example/handoff/" } });
  await admin.put("a", "mine");
  const link = await admin.ok("POST", "/links", { workspace: "w", path: "a" });
  const local = link.url.replace("https://files.example/handoff", url);
  expect(local.startsWith(`${url}/v1/links/`)).toBe(true);
  expect(String(await stranger.get(local))).toBe("mine");
  await admin.ok("DELETE", "/workspaces/w");
  expect((await stranger.send("GET", local)).code).toBe("link_not_found");
  await admin.put("a", "someone else's");
  expect((await stranger.send("GET", local)).code).toBe("link_not_found");
});

test("stored pages are confined, scripts are plain text, and names stay inside their header", async () => {
  const { admin, stranger } = await startApi();
  const types = {
    "a.html": "text/html; charset=utf-8",
    "a.svg": "image/svg+xml",
    "a.js": "text/plain; charset=utf-8",
    'é"\r\nx: y': "application/octet-stream",
  };
  for (const [path, type] of Object.entries(types)) {
    await admin.put(encodeURIComponent(path), "<script>document.title = 1</script>");
    const { url } = await admin.ok("POST", "/links", { workspace: "w", path });
    for (const answer of [
      await stranger.send("GET", url),
      await admin.send("GET", `${FILES}/${encodeURIComponent(path)}`),
    ]) {
      expect(Object.fromEntries(answer.headers)).toMatchObject({
        "content-type": type,
        "content-security-policy": expect.stringMatching(/^sandbox; default-src 'none';/),
        "x-content-type-options": "nosniff",
      });
      expect(decodeURIComponent(answer.headers.get("content-disposition").split("''")[1])).toBe(path);
    }
  }
});

test("only files download, and only by their one spelling", async () => {
  const { admin } = await startApi();
  await admin.importTar(tarOf("mkdir d; echo a > d/a; echo p > %41; ln -s d/a link; ln -s d folder"));
  const codes = {
    d: "not_a_file",
    link: "not_a_file",
    "folder/a": "path_not_found",
    "%41": "path_not_found",
    "..%2Fa": "invalid_path",
    "%2Fd/a": "invalid_path",
    "%FF": "invalid_path",
    "a%00": "invalid_path",
    "%2541": undefined,
    "d%2Fa": undefined,
  };
  for (const [path, code] of Object.entries(codes))
    expect((await admin.send("GET", `${FILES}/${path}`)).code).toBe(code);
});

test("an upload keeps the mode of the file it replaces unless told, and is one request when sent twice", async () => {
  const { admin } = await startApi();
  await admin.importTar(tarOf("mkdir -m 700 bin; echo 1 > bin/run; chmod 750 bin/run"));
  const put = (query: string, body: string, headers = {}) =>
    admin.send("PUT", `/workspaces/w/files/bin/run?overwrite&wait=60&${query}`, body, headers);
  const modes = async () => (await admin.all("/workspaces/w/versions/head/tree?recursive")).map((item) => item.mode);

  const key = { "idempotency-key": "k" };
  const [first, again, other] = [await put("", "2", key), await put("", "2", key), await put("", "3", key)];
  expect([first.status, again.status, again.json.id]).toEqual([201, 200, first.json.id]);
  expect([other.code, (await put("task=t", "2", key)).code]).toEqual(["idempotency_conflict", "idempotency_conflict"]);
  expect(await modes()).toEqual([0o700, 0o750]);
  await put("executable=false", "2");
  expect(await modes()).toEqual([0o700, 0o640]);
  await put("executable=true", "2");
  expect(await modes()).toEqual([0o700, 0o750]);

  const unenforced = [{ "if-match": '"x"' }, { "content-range": "bytes 0-0/9" }, { "content-encoding": "gzip" }];
  for (const headers of unenforced) expect((await put("", "4", headers)).code).toBe("invalid_request");
  expect((await put("mode=replace", "4")).code).toBe("invalid_request");
  expect((await admin.send("PUT", "/workspaces/w/files/new/", "4")).code).toBe("invalid_path");
  expect(await admin.read("bin/run")).toBe("2");
});
