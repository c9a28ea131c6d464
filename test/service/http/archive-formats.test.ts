import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { HandoffClient } from "../../../service/client/index.js";
import { readArchive } from "../../../service/files/archives/archive-reader.js";
import { installCli } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { noise, scratch, sha256, shell, startApi } from "./api.js";

const SOURCE = `mkdir -p src/empty; echo one > src/a.txt; : > nothing; echo '#!/bin/sh' > run; chmod 755 run
echo secret > private; chmod 600 private; chmod 750 src; ln -s src/a.txt link; echo é > naïve.txt; seq 250000 > large
find . -exec touch -h -d @1600000000 {} +`;
const INVALID = { code: "invalid_tar" };

function source(script = SOURCE): string {
  const folder = scratch();
  shell(script, folder);
  return folder;
}

function python(program: string, folder = scratch()): Buffer {
  return shell(
    "python3 -",
    folder,
    Buffer.from(`import io, os, sys, tarfile, zipfile\nout = sys.stdout.buffer\n${program}`),
  );
}

/** Runs a script that writes the file "$out", which lies outside the folder. */
function written(script: string, folder: string): Buffer {
  const out = join(scratch(), "out.zip");
  shell(`out=${out}; ${script}`, folder);
  return readFileSync(out);
}

async function* pieces(bytes: Buffer, step: number) {
  for (let at = 0; at < bytes.length; at += step) yield bytes.subarray(at, at + step);
}

/** Each entry as `type mode content`, by path. */
async function entriesOf(archive: Buffer, step = 65_536) {
  const found: Record<string, string> = {};
  for await (const { type, path, mode, target, bytes } of readArchive(pieces(archive, step))) {
    const parts = [];
    if (type === "file") for await (const part of bytes) parts.push(part);
    found[path] = `${type} ${mode.toString(8)} ${target}${Buffer.concat(parts).toString("latin1")}`;
  }
  return found;
}

const flipped = (bytes: Buffer, at: number) => Buffer.from(bytes).fill(bytes[at] ^ 1, at, at + 1);

describe.runIf(hasPrograms("tar", "bsdtar", "gzip", "zstd", "xz", "bzip2", "zip", "python3"))("archive formats", () => {
  test("each writer and codec gives the tree that a plain tar gives", async () => {
    const { admin } = await startApi();
    const folder = source();
    const archives = {
      plain: shell("tar -c .", folder),
      zstd: shell("tar -c . | zstd", folder),
      zstdLong: shell("tar -c . | zstd --long --no-check", folder),
      pzstd: shell("tar -c . | pzstd -q -p2", folder),
      xz: shell("tar -c . | xz -1", folder),
      xzBlocks: shell("tar -c . | xz -0 -T2 --block-size=300k --check=crc32", folder),
      bzip2: shell("tar -c . | bzip2 -1", folder),
      paddedXz: shell("LC_ALL=C.UTF-8 bsdtar -cJf - --options compression-level=0 .", folder),
      paddedBzip2: shell("LC_ALL=C.UTF-8 bsdtar -cjf - .", folder),
      python: python(`with tarfile.open(fileobj=out, mode="w|gz") as t: t.add(".", arcname="")`, folder),
      zip: written('zip -qry "$out" .', folder),
      zip64: written('zip -qry -fz "$out" .', folder),
      zipStored: written('zip -qry -0 "$out" .', folder),
      zipBzip2: written('zip -qry -Z bzip2 "$out" .', folder),
      zipPadded: shell("LC_ALL=C.UTF-8 bsdtar --format=zip -cf - .", folder),
    };
    const trees = {};
    for (const [name, archive] of Object.entries(archives)) {
      trees[name] = (await admin.importTar(archive, "", name.toLowerCase())).request.tree;
    }
    expect(trees).toEqual(Object.fromEntries(Object.keys(archives).map((name) => [name, trees.plain])));
    expect(await admin.read("large", "zip64")).toBe(readFileSync(join(folder, "large"), "utf8"));

    // Whether zip can write a link to a pipe depends on the order in which the disk lists it.
    const piped = await admin.importTar(shell("zip -qr - . -x link | cat", folder), "", "piped");
    const unlinked = await admin.importTar(shell("tar -c --exclude=./link .", folder), "", "unlinked");
    expect(piped.request.tree).toBe(unlinked.request.tree);
  });

  test("the client and the CLI import them too", async () => {
    const { admin, url } = await startApi();
    const [folder, file] = [source(), join(scratch(), "in.zip")];
    const cli = installCli();
    shell(`zip -qry ${file} .`, folder);
    const client = new HandoffClient({ url, apiKey: admin.key });
    const { id } = await client.files.importTar("w", shell("tar -c . | xz -0", folder));
    const { treeDigest } = (await client.operations.wait(id)).handoff;
    await cli.run(["import", file, "-w", "zip"]);
    await cli.run(["import", "-", "-w", "zst"], { stdin: shell("tar -c . | zstd", folder) });
    for (const name of ["zip", "zst"])
      expect((await cli.json(["history", "-w", name])).items[0].treeDigest).toBe(treeDigest);
  });

  describe.each(["gzip", "zstd", "xz", "bzip2"])("%s", (codec) => {
    const FILES = { a: "file 644 one\n", b: `file 644 ${noise(3000).toString("latin1")}` };
    const setUp = () => {
      const folder = source("echo one > a; : > b; chmod 644 a b");
      writeFileSync(join(folder, "b"), noise(3000));
      return { tar: shell("tar -b1 -c a b", folder), pack: (bytes: Buffer) => shell(`${codec} -c`, folder, bytes) };
    };

    test("joined streams are all read, and a whole stream needs no end blocks", async () => {
      const { tar, pack } = setUp();
      const joined = Buffer.concat([pack(tar.subarray(0, 1024)), pack(tar.subarray(1024))]);
      for (const step of [7, 65_536]) expect(await entriesOf(joined, step)).toEqual(FILES);
      expect(await entriesOf(pack(tar.subarray(0, -1024)))).toEqual(FILES);
    });

    test("a cut or damaged stream is refused, and so is a whole one around a cut entry", async () => {
      const { tar, pack } = setUp();
      const [first, open] = [pack(tar.subarray(0, 1024)), pack(tar.subarray(0, -1024))];
      const bad = [
        ...[1, 4, 10, 11, 2000].map((lost) => open.subarray(0, -lost)),
        Buffer.concat([first, open.subarray(0, 3)]),
        flipped(open, 2000),
        flipped(open, open.length - 3),
        pack(tar.subarray(0, 1100)),
        pack(tar.subarray(0, 2048)),
      ];
      for (const [index, body] of bad.entries())
        await expect(entriesOf(body), `${index}`).rejects.toMatchObject(INVALID);
    });

    test("an upload that stalls or fails holds up no other", async () => {
      const { tar, pack } = setUp();
      const packed = pack(tar);
      let fail: (error: Error) => void;
      let stalled: () => void;
      const hasStalled = new Promise<void>((resolve) => {
        stalled = resolve;
      });
      async function* body() {
        yield packed.subarray(0, 600);
        await new Promise((_, reject) => {
          fail = reject;
          stalled();
        });
      }
      const reading = (async () => {
        for await (const _ of readArchive(body()));
      })();
      await hasStalled;
      expect(await entriesOf(packed)).toEqual(FILES);
      fail(Object.assign(new Error("gone"), { code: "invalid_request" }));
      await expect(reading).rejects.toMatchObject({ code: "invalid_request" });
    });
  });

  test("a tar whose first name looks like a signature is a tar", async () => {
    const tar = shell("echo x > BZh91AY; chmod 644 BZh91AY; tar -c BZh91AY", scratch());
    expect(await entriesOf(tar)).toEqual({ BZh91AY: "file 644 x\n" });
  });

  test("headers as old programs wrote them lose no entry", async () => {
    const tar = python(`
def header(name, kind, size=0, target="", signed=False):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.linkname = kind, size, target
    block = bytearray(info.tobuf(tarfile.USTAR_FORMAT, "utf-8"))
    if signed: block[148:155] = b"%06o\\0" % tarfile.calc_chksums(block)[1]
    out.write(block)
header("d/", b"0", 1); header("é", b"0", signed=True); header("hard", b"1", 9, "é"); header("soft", b"2", 9, "é")
header("acl", b"A"); header("pax", b"X", 13); out.write(b"13 path=last\\n".ljust(512, b"\\0")); header("cut", b"0")
out.write(bytes(1024))`);
    expect(Object.keys(await entriesOf(tar))).toEqual(["d/", "é", "hard", "soft", "last"]);
  });

  test("an option that a decoder lacks is named", async () => {
    const folder = source("echo a > a");
    const causes = { "xz --check=sha256": /SHA-256/, "zstd --long=28": /window is over 128 MiB/ };
    for (const [writer, cause] of Object.entries(causes)) {
      const message = expect.stringMatching(cause);
      await expect(entriesOf(shell(`tar -c a | ${writer}`, folder))).rejects.toMatchObject({ ...INVALID, message });
    }
  });

  test("zips as Windows and macOS write them keep their names", async () => {
    const zip = python(`
class Raw(zipfile.ZipInfo):
    def _encodeFilenameFlags(self): return self.filename.encode("latin1"), self.flag_bits
with zipfile.ZipFile(out, "w") as z:
    def add(name, host, attributes, data=b"x", kind=Raw):
        info = kind(name.decode("latin1" if kind is Raw else "utf8"))
        info.create_system, info.external_attr, info.compress_type = host, attributes, zipfile.ZIP_DEFLATED
        z.writestr(info, data)
    add(b"win\\\\empty\\\\", 0, 0x10, b"")
    add(b"win\\\\caf\\x82.txt", 0, 0x20)
    add(b"win/locked", 0, 0x21)
    add("win/日本".encode(), 0, 0x20, kind=zipfile.ZipInfo)
    add("mac/é".encode(), 3, 0o100755 << 16 | 0x4000)
    add(b"mac/back\\\\slash", 3, 0o100644 << 16)
    add(b"mac/link", 19, 0o120755 << 16, "é".encode())
    add(b"__MACOSX/mac/._link", 3, 0o100644 << 16)`);
    expect(await entriesOf(zip)).toEqual({
      "win/empty/": "folder 755 ",
      "win/café.txt": "file 644 x",
      "win/locked": "file 444 x",
      "win/日本": "file 644 x",
      "mac/é": "file 755 x",
      "mac/back\\slash": "file 644 x",
      "mac/link": "link 755 é",
      "__MACOSX/mac/._link": "file 644 x",
    });
  });

  test("a zip that counts fewer entries than it has loses none", async () => {
    const zip = written('zip -q "$out" a b c', source("touch a b c"));
    for (const at of [14, 12]) zip.writeUInt16LE(1, zip.length - at);
    expect(Object.keys(await entriesOf(zip))).toEqual(["a", "b", "c"]);
  });

  test("a bad zip is refused with its cause, and the head stays", async () => {
    const { admin } = await startApi();
    await admin.put("kept", "kept");
    const folder = source("seq 2000 > a; echo b > b");
    const zip = written('zip -q "$out" a b', folder);
    const named = (name: string, method = "ZIP_STORED") =>
      python(`with zipfile.ZipFile(out, "w", zipfile.${method}) as z: z.writestr(${JSON.stringify(name)}, "x")`);
    const cases: [Buffer, string, RegExp][] = [
      [zip.subarray(0, -1), "invalid_tar", /cut short/],
      [zip.subarray(0, 2000), "invalid_tar", /cut short/],
      [flipped(zip, 2000), "invalid_tar", /"a" is damaged/],
      [flipped(written('zip -q0 "$out" a', folder), 2000), "invalid_tar", /checksum/],
      [written('zip -q -P secret "$out" a', folder), "invalid_tar", /"a" is encrypted/],
      [named("a", "ZIP_LZMA"), "invalid_tar", /LZMA/],
      [python(`zipfile.ZipFile(out, "w").close()`), "invalid_tar", /no entries/],
      [named("../a"), "invalid_path", /could leave/],
      [named("/a"), "invalid_path", /absolute/],
    ];
    for (const [body, code, detail] of cases) {
      const { json } = await admin.send("POST", "/workspaces/w/imports?mode=replace&overwrite&wait=60", body);
      expect(json).toMatchObject({ code, detail: expect.stringMatching(detail) });
    }
    expect((await admin.head()).head).toBe(1);
    await admin.importTar(zip, "mode=replace&overwrite");
    const { items } = await admin.get("/workspaces/w/versions/head/tree");
    expect(items.map((item) => item.digest)).toEqual([sha256(readFileSync(join(folder, "a"))), sha256("b\n")]);
  });
});
