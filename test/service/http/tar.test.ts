import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { hasCode } from "../../../common/errors.js";
import { readArchive } from "../../../service/files/archives/archive-reader.js";
import { encodeHeader } from "../../../service/files/archives/tar-header.js";
import { hasPrograms, stacks } from "../../support/servers.js";
import { damage, noise, scratch, sha256, shell, startApi, tarOf } from "./api.js";

const HEAD = "/workspaces/w/versions/head";

const AWKWARD = `
long=$(printf 'n%.0s' $(seq 120)); mkdir -p src empty "deep/$long/$long" locked
echo one > src/a.txt; : > src/nothing; echo '#!/bin/sh' > run; chmod 755 run; echo secret > private; chmod 600 private
echo deep > "deep/$long/$long/$long"; ln -s "../$long/$long" far; ln -s /etc/hostname absolute; ln -s gone dangling
ln src/a.txt hard; echo é > 'naïve 100%?.txt'; echo line > "$(printf 'two\\nlines')"
echo latin > "$(printf 'caf\\351')"; echo long > "$(printf '\\377')$long"; ln -s "$(printf 'to\\376')" odd
seq 900000 > large; echo inside > locked/file; chmod 555 locked
find . -exec touch -h -d @1600000000 {} +`;

/** What GNU find says of every entry, and the hash of every file. */
function survey(folder: string, time = "%Ts"): string {
  const entries = `find . -mindepth 1 -printf '%p %y %m %l ${time}\\n' | LC_ALL=C sort`;
  return shell(`${entries}; find . -type f -exec sha256sum {} + | LC_ALL=C sort`, folder).toString("latin1");
}

function extracted(archive: Buffer, program = "tar -xpf -"): string {
  const folder = scratch();
  shell(program, folder, archive);
  return folder;
}

/** An archive that no tar program would agree to write. */
function crafted(...entries: [name: string, flag?: string, data?: string][]): Buffer {
  const blocks = entries.flatMap(([name, flag = "0", data = ""]) => {
    const isLink = flag === "1" || flag === "2";
    const [target, body] = [Buffer.from(isLink ? data : ""), Buffer.from(isLink ? "" : data)];
    const header = encodeHeader({ flag, name: Buffer.from(name), target, mode: 0o644, size: body.length, seconds: 9 });
    return [header, body, Buffer.alloc(-body.length & 511)];
  });
  return Buffer.concat([...blocks, Buffer.alloc(1024)]);
}

describe.runIf(hasPrograms("tar", "bsdtar", "git"))("tar", () => {
  test("GNU tar and bsdtar, in each format, import to one tree that extracts to the original", async () => {
    const { admin } = await startApi();
    const source = scratch();
    shell(AWKWARD, source);
    const writers = [
      "tar -cf - .",
      "tar --format=posix -czf - *",
      "tar --format=oldgnu --label=monday -cf - .",
      "LC_ALL=C.UTF-8 bsdtar -czf - .",
      "LC_ALL=C bsdtar --format=pax -cf - .",
      "bsdtar --format=gnutar -cf - .",
    ];
    const digests = new Set();
    for (const [index, writer] of writers.entries()) {
      digests.add((await admin.importTar(shell(writer, source), "", `w${index}`)).handoff.treeDigest);
    }
    expect(digests.size).toBe(1);
    const archive = "/workspaces/w3/versions/head/archive";
    expect(survey(extracted(await admin.get(archive)))).toBe(survey(source));
    expect(survey(extracted(await admin.get(`${archive}?gzip`), "LC_ALL=C bsdtar -xpf -"))).toBe(survey(source));
    expect(await admin.read("caf%EF%BF%BDe9", "w0")).toBe("latin\n");
    expect(await admin.read("two%0Alines", "w0")).toBe("line\n");
    expect(await admin.read(encodeURIComponent("naïve 100%?.txt"), "w0")).toBe("é\n");
  });

  test("times keep their microseconds, before 1970 and after octal runs out", async () => {
    const { admin } = await startApi();
    const source = scratch();
    shell("touch -d @1600000000.123456 fine; touch -d @-86400.25 old; touch -d @9000000000 late", source);
    await admin.importTar(shell("tar --format=posix -cf - .", source));
    expect(survey(extracted(await admin.get(`${HEAD}/archive`)), "%T@")).toBe(survey(source, "%T@"));
    await admin.importTar(shell("tar -cf - old late", source), "", "gnu");
    const { items } = await admin.get("/workspaces/gnu/versions/head/tree");
    expect(items.map((item) => Date.parse(item.modifiedAt) / 1000)).toEqual([9_000_000_000, -86_401]);
  });

  test.each(stacks)("git archive imports under a prefix on the $name stack", async ({ env }) => {
    const { admin } = await startApi({ env: await env() });
    const repository = scratch();
    const make = "git init -q; mkdir src; echo a > src/a; ln -s src/a link; git add .";
    const commit = "git -c user.name=t -c user.email=t@example.com -c commit.gpgsign=false commit -qm one";
    await admin.importTar(shell(`${make}; ${commit}; git archive --format=tar.gz HEAD`, repository), "prefix=in/here");
    const paths = (await admin.all(`${HEAD}/tree?recursive`)).map((item) => item.path);
    expect(paths).toEqual(["in", "in/here", "in/here/link", "in/here/src", "in/here/src/a"]);
    expect(shell("tar -tf -", repository, await admin.get(`${HEAD}/archive?path=in/here`)).toString()).toBe(
      "link\nsrc/\nsrc/a\n",
    );
    expect(shell("tar -xOf - a", repository, await admin.get(`${HEAD}/archive?path=in/here/src/a`)).toString()).toBe(
      "a\n",
    );
  });

  test("sparse files come out whole, in every encoding", async () => {
    const { admin } = await startApi();
    const source = scratch();
    const holes =
      "for n in $(seq 40); do printf $n | dd of=disk bs=64k seek=$n conv=notrunc; done; truncate -s 5M disk";
    const expected = sha256(shell(`${holes}; echo after > next; cat disk`, source));
    const pax = ["0.0", "0.1", "1.0"].map((version) => `tar -S --format=posix --sparse-version=${version}`);
    for (const [index, writer] of ["tar -S", ...pax, "bsdtar"].entries()) {
      await admin.importTar(shell(`${writer} -cf - disk next`, source), "", `w${index}`);
      const { items } = await admin.get(`/workspaces/w${index}/versions/head/tree`);
      expect(items.map((item) => [item.path, item.digest])).toEqual([
        ["disk", expected],
        ["next", sha256("after\n")],
      ]);
    }
  });

  test("the last duplicate wins, devices are counted, and the same archive is the same request", async () => {
    const { admin } = await startApi();
    const tar = crafted(
      ["x/y/a", "0", "old"],
      ["b", "1", "./x/y/a"],
      ["x/y/a", "0", "new"],
      ["pipe", "6"],
      ["x/", "5"],
    );
    const send = () => admin.send("POST", "/workspaces/w/imports?wait=60", tar, { "idempotency-key": "k" });
    const [first, second] = [await send(), await send()];
    expect([first.status, second.status, second.json.id]).toEqual([201, 200, first.json.id]);
    expect(first.headers.get("handoff-skipped-entries")).toBe("1");
    expect([await admin.read("x/y/a"), await admin.read("b")]).toEqual(["new", "old"]);
    expect((await admin.importTar(tar, "", "other")).request.tree).toBe(first.json.request.tree);
  });

  test("a bad archive is refused and the head stays", async () => {
    const { admin } = await startApi();
    await admin.put("kept", "kept");
    const good = crafted(["a", "0", "a".repeat(600)], ["b", "0", "b"]);
    const zipped = gzipSync(good);
    const flipped = (bytes: Buffer, at: number) => Buffer.from(bytes).fill(bytes.at(at) ^ 1, at, at + 1);
    const huge = "21 size=200000000000\n";
    const cases = {
      invalid_tar: [
        Buffer.alloc(0),
        Buffer.alloc(10_240),
        Buffer.from("not an archive"),
        noise(4096),
        good.subarray(0, 700),
        good.subarray(0, 1536),
        good.subarray(0, -1024),
        flipped(good, 1540),
        zipped.subarray(0, -4),
        flipped(zipped, zipped.length - 6),
        Buffer.concat([good, good]),
        crafted(["a", "1", "nowhere"]),
        crafted(["a", "M"]),
        crafted(["pax", "x", "99 path=a\n"], ["a"]),
        crafted([".", "2", "/"]),
      ],
      invalid_path: [
        crafted(["../a"]),
        crafted(["a/../../b"]),
        crafted(["/etc/a"]),
        crafted(["a", "1", "../outside"]),
        crafted(["link", "2", "/tmp"], ["link/a"]),
        crafted(["link/a"], ["link", "2", "/tmp"]),
        crafted(["file"], ["file/a"]),
        crafted(["long", "L", "n".repeat(256)], ["a"]),
      ],
      limit_exceeded: [crafted(["pax", "x", huge], ["a"])],
    };
    for (const [code, bodies] of Object.entries(cases)) {
      for (const [index, body] of bodies.entries()) {
        const answer = await admin.send("POST", "/workspaces/w/imports?mode=replace&overwrite&wait=60", body);
        expect(answer.code, `${code} ${index}: ${answer.json.detail}`).toBe(code);
      }
    }
    expect([(await admin.head()).head, (await admin.get("/operations")).items.length]).toEqual([1, 1]);
    await admin.importTar(zipped, "mode=replace&overwrite");
    expect((await admin.all(`${HEAD}/tree?`)).map((item) => item.path)).toEqual(["a", "b"]);
  });

  test("an archive reads the same however it is cut up, and no cut or damaged one crashes the reader", async () => {
    const tar = shell("mkdir d; seq 300 > d/a; ln -s d l; tar --format=posix -b1 -cf - d l", scratch());
    const read = async (bytes: Buffer, step: number) => {
      async function* pieces() {
        for (let at = 0; at < bytes.length; at += step) yield bytes.subarray(at, at + step);
      }
      const found = [];
      for await (const entry of readArchive(pieces())) {
        const parts = [];
        for await (const part of entry.bytes) parts.push(part);
        found.push([entry.path, sha256(Buffer.concat(parts))]);
      }
      return found;
    };
    const whole = await read(tar, tar.length);
    const position = fc.nat(tar.length - 1025);
    const property = fc.asyncProperty(
      fc.integer({ min: 1, max: 999 }),
      position,
      fc.nat(255),
      async (step, at, byte) => {
        expect(await read(gzipSync(tar), step)).toEqual(whole);
        await expect(read(tar.subarray(0, at), step)).rejects.toMatchObject({ code: "invalid_tar" });
        await read(Buffer.from(tar).fill(byte, at, at + 1), step).catch((error) => {
          if (!hasCode(error, "invalid_tar")) throw error;
        });
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 60 });
  });

  test("an archive of many files reads the store a few times, and damage never ends in success", async () => {
    const { admin, service } = await startApi();
    await admin.importTar(tarOf("mkdir d; seq 3000 | split -l1 -a3 - d/"));
    const { store } = service.context;
    const read = store.read.bind(store);
    let reads = 0;
    store.read = (...request) => {
      reads++;
      return read(...request);
    };
    expect(shell("tar -tf - | wc -l", scratch(), await admin.get(`${HEAD}/archive`)).toString()).toBe("3001\n");
    expect(reads).toBeGreaterThan(0);
    expect(reads).toBeLessThan(10);

    const large = noise(9 * 2 ** 20);
    await admin.put("large", large);
    await damage(service, large.subarray(-1000), "corrupt");
    const cut = { cause: { code: expect.stringMatching(/^(UND_ERR_SOCKET|ECONNRESET)$/) } };
    await expect(admin.get(`${HEAD}/archive`)).rejects.toMatchObject(cut);
    await expect(admin.get(`${HEAD}/archive?gzip`)).rejects.toMatchObject(cut);
  });
});
