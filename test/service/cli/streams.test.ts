import { describe, expect, test } from "vitest";
import { CLI, type Cli, installCli, launch, tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { seededBytes } from "../../support/trees.js";

const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
const HANDOFF = `'${process.execPath}' '${CLI}'`;
const NOT_PASSED = /standard input \(stdin\) is not passed.*handoff upload - FILE -w w/s;

const shell = ({ env }: Cli, line: string) => launch("sh", ["-c", line], { env }).ended;

test("run and logs give the bytes that were printed, across pages and on both streams", async () => {
  const cli = await installCli().serve();
  // It ends inside a character, and its pages are no multiple of three bytes.
  const content = Buffer.concat([EVERY_BYTE, seededBytes(1, 2_500_000), Buffer.from([0xf0, 0x9f])]);
  const from = ["--from", tempFolder({ content, every: EVERY_BYTE })];
  const ran = await cli.run(["run", "-w", "w", ...from, "--", "sh", "-c", "cat content; cat every >&2"]);
  expect(ran.bytes.equals(content)).toBe(true);
  const id = /Submitted (\S+)/.exec(ran.stderr)[1];
  expect((await cli.run(["logs", id])).bytes.equals(content)).toBe(true);
  expect((await shell(cli, `${HANDOFF} logs ${id} 2>&1 >/dev/null`)).bytes).toEqual(EVERY_BYTE);
  const encoded = await cli.json(["logs", id, "--encoding", "base64"]);
  expect(encoded.stdout === content.toString("base64")).toBe(true);
  expect((await cli.json(["logs", id])).stderr).toBe(EVERY_BYTE.toString());
});

describe.runIf(process.platform === "linux" && hasPrograms("script"))("on a terminal", () => {
  test("a log is valid UTF-8, so a stray byte starts no control sequence", async () => {
    const command = `${HANDOFF} run -w w -- printf 'a\\2332J\\303\\251\\360'`;
    const { bytes } = await launch("script", ["-qec", command, "/dev/null"], installCli()).ended;
    expect(bytes.includes(Buffer.from("a\ufffd2Jé\ufffd"))).toBe(true);
    expect(bytes.includes(0x9b)).toBe(false);
  });
});

describe.runIf(hasPrograms("perl"))("run's standard input", () => {
  test("is named when it has data, stays unread, and arrives the way the note says", async () => {
    const cli = await installCli().serve();
    const piped = await shell(cli, `echo hi | { ${HANDOFF} run -w w -- cat; echo left; cat; }`);
    expect(piped).toMatchObject({ stdout: "left\nhi\n", stderr: expect.stringMatching(NOT_PASSED) });
    const file = `${tempFolder({ data: "hi\n" })}/data`;
    expect((await shell(cli, `${HANDOFF} run -w w --detach -- cat < ${file}`)).stderr).toMatch(NOT_PASSED);
    const open = `const child = require("child_process").spawn(process.execPath, process.argv.slice(1), { stdio: ["pipe", 1, 2] });
      child.stdin.write("hi"); child.on("exit", process.exit)`;
    const neverClosed = await launch(process.execPath, ["-e", open, CLI, "run", "-w", "w", "cat"], cli).ended;
    expect(neverClosed).toMatchObject({ status: 0, stderr: expect.stringMatching(NOT_PASSED) });

    const advised = `echo hi | ${HANDOFF} upload - FILE -w w >&2; ${HANDOFF} run -w w -- sh -c 'cat < FILE'`;
    expect((await shell(cli, advised)).stdout).toBe("hi\n");
  });

  test("goes unmentioned when it is empty, idle, or a loop's list", async () => {
    const cli = await installCli().serve();
    const folder = tempFolder({ list: "a\nb\n" });
    const run = `${HANDOFF} run -w w -- echo`;
    const script = `cd ${folder}; mkfifo idle
      ${run} null < /dev/null; true | ${run} empty; ${run} idle <> idle; ${run} inherited
      while read item; do ${run} $item; done < list`;
    const { stdout, stderr } = await shell(cli, script);
    expect(stdout).toBe("null\nempty\nidle\ninherited\na\nb\n");
    expect(stderr).not.toContain("stdin");
  });
});
