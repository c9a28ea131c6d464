import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { HandoffClient } from "../../../service/client/index.js";
import { wholeArchive } from "../../../service/client/whole-archive.js";
import { encodeHeader, encodePax } from "../../../service/files/archives/tar-header.js";
import { installCli, tempFolder } from "../../support/cli.js";
import { type Fault, faultProxy } from "../../support/fault-proxy.js";
import { hasPrograms } from "../../support/servers.js";
import { noise, startApi, tarOf } from "../http/api.js";

const HEAD = { workspace: "w" };

/** A gateway that loses the rest of a body, and ends its own answer as if nothing had happened. */
function endCleanly(keep: (length: number) => number): Fault {
  return async ({ forward, answer }) => {
    const { status, headers, body } = await forward();
    const { "content-length": _, ...others } = headers;
    answer({ status, headers: others, body: body.subarray(0, keep(body.length)) });
  };
}

const half = (length: number) => length >> 1;
const CUTS = [() => 0, half, (length: number) => length - 1];

async function behindGateway() {
  const { admin, url } = await startApi();
  await admin.importTar(
    tarOf("head -c 9000 /dev/zero > a-zeros; seq 3000 > b; echo long > $(printf 'n%.0s' $(seq 150))"),
  );
  await admin.put("noise", noise(20_000));
  const gateway = await faultProxy(url);
  const client = new HandoffClient({ url: gateway.url, apiKey: admin.key, home: tempFolder(), resendSeconds: 0 });
  const cli = installCli({ env: { HANDOFF_URL: gateway.url, HANDOFF_API_KEY: admin.key } });
  const cut = (pattern: RegExp, keep: (length: number) => number) => {
    gateway.heal();
    gateway.inject(pattern, endCleanly(keep));
  };
  return { admin, gateway, client, cli, cut };
}

async function* pieces(bytes: Buffer, step: number) {
  for (let at = 0; at < bytes.length; at += step) yield bytes.subarray(at, at + step);
}

describe.runIf(hasPrograms("tar"))("a download that a gateway ends early", () => {
  test.each(["out.tar", "out.tar.gz"])("`archive %s` fails and saves no file", async (name) => {
    const { admin, gateway, cli, cut } = await behindGateway();
    const folder = tempFolder();
    cut(/archive/, half);
    for (const file of [join(folder, name), "-"]) {
      const flags = name.endsWith("gz") ? ["--gzip"] : [];
      const { status, stderr } = await cli.start(["archive", file, "-w", "w", ...flags]).ended;
      expect([status === 0, stderr]).toEqual([false, expect.stringContaining("ended early")]);
    }
    expect(readdirSync(folder)).toEqual([]);
    gateway.heal();
    await cli.run(["archive", join(folder, name), "-w", "w"]);
    const whole = await admin.get(`/workspaces/w/versions/head/archive?gzip=${name.endsWith("gz")}`);
    expect(readFileSync(join(folder, name)).equals(whole)).toBe(true);
  });

  test("no part of an archive passes for the whole, not even one that ends in a file's zeros", async () => {
    const { admin } = await behindGateway();
    const tar = await admin.get("/workspaces/w/versions/head/archive");
    const zipped = await admin.get("/workspaces/w/versions/head/archive?gzip");
    const endsEarly = (bytes: Buffer, gzip: boolean, step = 4096) =>
      expect(buffer(wholeArchive(pieces(bytes, step), gzip))).rejects.toMatchObject({ code: "service_unreachable" });
    for (let end = 0; end < tar.length; end += 512) await endsEarly(tar.subarray(0, end), false);
    for (let lost = 1; lost <= 10; lost++) await endsEarly(zipped.subarray(0, -lost), true);
    // A gateway that compresses the part which it got.
    await endsEarly(gzipSync(tar.subarray(0, 2048)), true);
    const property = fc.asyncProperty(
      fc.boolean(),
      fc.nat(),
      fc.integer({ min: 200, max: 5000 }),
      async (gzip, at, step) => {
        const whole = gzip ? zipped : tar;
        expect((await buffer(wholeArchive(pieces(whole, step), gzip))).equals(whole)).toBe(true);
        await endsEarly(whole.subarray(0, at % whole.length), gzip, step);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 40 });
    for (const gzip of [false, true]) {
      const page = pieces(Buffer.from("<p>Sign in</p>".repeat(999)), 100);
      await expect(buffer(wholeArchive(page, gzip))).rejects.toMatchObject({ code: "unexpected_answer" });
    }
  });

  test("a file too large for its tar header is followed by its pax size", async () => {
    const size = 9 * 2 ** 30;
    const pax = Buffer.from(encodePax("size", String(size)));
    const header = (flag: string, size: number) =>
      encodeHeader({ flag, name: Buffer.from("f"), target: Buffer.alloc(0), mode: 0o644, size, seconds: 0 });
    const zeros = Buffer.alloc(2 ** 24);
    async function* tar(ending: number) {
      yield Buffer.concat([header("x", pax.length), pax, Buffer.alloc(512 - pax.length), header("0", size)]);
      for (let at = 0; at < size; at += zeros.length) yield zeros;
      yield Buffer.alloc(ending);
    }
    const lengthOf = async (ending: number) => {
      let length = 0;
      for await (const part of wholeArchive(tar(ending), false)) length += part.length;
      return length;
    };
    expect(await lengthOf(1024)).toBe(size + 5 * 512);
    await expect(lengthOf(0)).rejects.toMatchObject({ code: "service_unreachable" });
  });

  test("a file or a pull fails and leaves no file", async () => {
    const { gateway, client, cli, cut } = await behindGateway();
    const folder = tempFolder();
    for (const keep of CUTS) {
      cut(/files\/noise/, keep);
      const corrupt = { code: "content_corrupt" };
      await expect(client.files.read(HEAD, "noise")).rejects.toMatchObject(corrupt);
      await expect(buffer(await client.files.stream(HEAD, "noise"))).rejects.toMatchObject(corrupt);
      await expect(client.files.download(HEAD, "noise", join(folder, "noise"))).rejects.toMatchObject(corrupt);
    }
    const printed = await cli.start(["cat", "noise", "-w", "w"]).ended;
    expect([printed.status === 0, printed.stdout]).toEqual([false, ""]);
    for (const keep of [() => 0, half]) {
      cut(/objects\/fetch/, keep);
      const code = expect.stringMatching(/^(service_unreachable|invalid_frame)$/);
      await expect(client.pull(folder, HEAD)).rejects.toMatchObject({ code });
    }
    expect(readdirSync(folder)).toEqual([]);
    gateway.heal();
    await client.pull(folder, HEAD);
    expect(readFileSync(join(folder, "noise")).equals(noise(20_000))).toBe(true);
  });

  test("a listing, a log or a record fails", async () => {
    const { admin, gateway, client, cut } = await behindGateway();
    const { id } = await admin.run({ kind: "exec", command: ["seq", "3"] });
    const all = async (items: AsyncIterable<unknown>) => {
      const found = [];
      for await (const item of items) found.push(item);
      return found;
    };
    const reads = [
      () => all(client.files.list(HEAD)),
      () => client.files.diff(HEAD),
      () => all(client.operations.logs(id)),
      () => client.operations.get(id),
    ];
    for (const keep of CUTS) {
      cut(/^GET/, keep);
      for (const read of reads) await expect(read()).rejects.toMatchObject({ code: "unexpected_answer" });
    }
    gateway.heal();
    expect(await Promise.all(reads.map((read) => read()))).toMatchObject([
      { length: 4 },
      { nextCursor: null },
      [{ text: "1\n2\n3\n" }],
      { id },
    ]);
  });
});
