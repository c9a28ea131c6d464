import { execFileSync } from "node:child_process";
import { describe, expect, test } from "vitest";
import { hasPrograms, isolations } from "../../support/servers.js";
import { startService } from "../../support/service.js";
import { exec, sh, until } from "../driver.js";
import { processesWith, rig, uniqueSleep } from "./rig.js";

const bash = (script, options = {}) => exec(["bash", "-c", script], options);
const declared = (...paths) => ({ outputs: paths.map((path) => ({ path, clean: false })) });
/** Maps a file, closes every descriptor of it, says so, and after a pause writes its last byte. */
const mapped = (file, seconds) => `python3 -c '
import ctypes, os, time
libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p
fd = os.open("${file}", os.O_RDWR | os.O_CREAT); os.write(fd, b"a?")
at = libc.mmap(None, ctypes.c_size_t(2), 3, 1, fd, ctypes.c_long(0)); os.close(fd); os.mkdir("mapped")
time.sleep(${seconds}); ctypes.memmove(at + 1, b"b", 1)' & ${until("mapped")}`;

describe.each(isolations())("isolation %s", (isolation) => {
  test.runIf(hasPrograms("xz"))("a compressor behind tee finishes its file", async () => {
    const { driver } = rig({ isolation });
    const result = await driver.run(bash("seq 200000 | tee >(xz > o.xz) >/dev/null", declared("o.xz")));
    const whole = execFileSync("xz", ["-d"], { input: await driver.bytes("o.xz", result.tree), maxBuffer: 2 ** 24 });
    expect(whole.equals(execFileSync("seq", ["200000"], { maxBuffer: 2 ** 24 }))).toBe(true);
    expect(result.killed).toEqual([]);
  });

  test.runIf(hasPrograms("python3")).each([
    ["tee on the command's own output", "exec > >(sleep .2; tee out); printf ab"],
    ["a script that has yet to open its file", "(sleep .3; printf ab > out) &"],
    ["a script that has closed it for now", "printf a > out; (sleep .3; printf b >> out) &"],
    ["a new session", "setsid -f sh -c 'printf a; sleep .3; printf b' > out"],
    ["nohup", "nohup sh -c 'printf a; sleep .3; printf b' > out 2> /dev/null &"],
    ["a pipeline", "(printf a; sleep .3; printf b) | cat | cat > out &"],
    ["a named pipe", "mkfifo p; cat p > out & (printf a; sleep .3; printf b) > p &"],
    ["a program that is still starting", `python3 -c 'open("out", "w").write("ab")' &`],
    ["a script of short commands", "(for n in $(seq 30); do x=$(/bin/true); done; printf ab > out) &"],
    ["a mapping", mapped("out", 0.3)],
  ])("%s finishes, though no output is declared", async (_, script) => {
    const { driver } = rig({ isolation });
    const { tree, killed } = await driver.run(bash(script));
    expect([await driver.read("out", tree), killed]).toEqual(["ab", []]);
  });

  test("a sleeping program gets time to make an output that is missing", async () => {
    const { driver } = rig({ isolation });
    const script = `node -e 'setTimeout(() => fs.writeFileSync("out", "a"), 300); setTimeout(() => fs.appendFileSync("out", "b"), 900); fs.mkdirSync("up")' & ${until("up")}`;
    expect(await driver.read("out", (await driver.run(sh(script, declared("out")))).tree)).toBe("ab");
  });

  test("an idle process is not waited for, whatever it reads or writes elsewhere", async () => {
    const { driver } = rig({ isolation });
    // Were it waited for, the second would end by itself, long before a writer's time is up.
    const script = "echo x > out; sleep 100 & sleep 1.8 < out > ~/log & exec 3> gone; rm gone; sleep 101 &";
    const { killed } = await driver.run(sh(script, declared("out")));
    expect(killed.map(({ command, writing }) => [command, writing]).sort()).toEqual(
      ["sleep 1.8", "sleep 100", "sleep 101"].map((command) => [command, undefined]),
    );
  });

  test.runIf(hasPrograms("python3"))(
    "what does not finish is listed with its files, and so is what feeds it",
    async () => {
      const { driver } = rig({ isolation });
      const sleep = uniqueSleep();
      const script = `${sleep} | cat | tee $'caf\\xe9\\nlog' > /dev/null & ${mapped("db", 600)}`;
      const { exit, killed } = await driver.run(bash(script));
      expect(exit).toEqual({ kind: "exited", code: 0 });
      const log = ["caf\uFFFDe9\nlog"];
      expect(killed.map(({ writing }) => writing).sort()).toEqual([log, log, log, ["db"]]);
      expect(processesWith(sleep)).toEqual([]);
    },
  );

  test("a cancel ends the wait, and the action does not count as exited", async () => {
    const { driver } = rig({ isolation });
    const script = "(while kill -0 $$ 2> /dev/null; do sleep 0.02; done; echo left; exec sleep 600) 3> out &";
    const operation = await driver.begin(script, declared("out"));
    await driver.cancel(operation);
    expect(await driver.follow(operation)).toMatchObject({
      exit: { kind: "cancelled" },
      killed: [{ writing: ["out"] }],
    });
  });
});

test.runIf(hasPrograms("bwrap"))("an output that is cut short fails the run, and nothing overcomes that", async () => {
  const environments = {
    local: { adapter: "local", isolation: "bubblewrap" },
    plain: { adapter: "local", isolation: "none" },
  };
  const { sh: run, files } = await startService({ config: { environments }, concurrency: 10 });
  const out = { outputs: [{ path: "out" }] };
  const cut = "echo half > out; sleep 600 >> out &";
  const cases = {
    confined: [cut, out],
    plain: [cut, { ...out, environment: "plain" }],
    folder: ["mkdir -p out/sub; echo x > out/a; sleep 600 > out/sub/b &", out],
    relaxed: ["sleep 600 > out &", { outputs: [{ path: "./out", optional: true, allowEmpty: true }] }],
    proven: [`seq 9999; ${cut}`, { ...out, maxOutputBytes: 1024, tolerate: ["output_limit"] }],
    crowded: [`for n in $(seq 110); do sleep 600 > log$n & done; ${cut}`, out],
    appending: ["while :; do echo more >> out; sleep 0.05; done &", out],
    late: ["echo half > out; (trap 'exec sleep 600 >> out' TERM; sleep 600; :) &", out],
  };
  const [beside, slow, ...failed] = await Promise.all([
    run("beside", "echo whole > out; sleep 600 > out.log &", out),
    run("slow", "(echo first; sleep 3; echo last) > out &", out),
    ...Object.entries(cases).map(([name, [script, more]]) => run(name, script, more)),
  ]);
  for (const [index, name] of Object.keys(cases).entries()) {
    const { state, error, handoff, salvage, execution } = failed[index];
    expect([state, error?.code, handoff, execution.proof], name).toEqual(["failed", "output_incomplete", null, null]);
    expect(execution.killed[0].writing).toEqual([name === "folder" ? "out/sub/b" : "out"]);
    expect([await files(name), salvage.treeDigest]).toEqual([{}, execution.treeDigest]);
  }
  expect(failed[0].error.message).toContain('"out" was still being written by "sleep 600"');
  expect(beside).toMatchObject({ state: "completed", execution: { killed: [{ writing: ["out.log"] }] } });
  expect([slow.state, await files("slow")]).toEqual(["completed", { out: "first\nlast\n" }]);
});
