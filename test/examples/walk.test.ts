import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { describe, expect, onTestFinished, test } from "vitest";
import { CLI, installCli, tempFolder } from "../support/cli.js";
import { hasPrograms } from "../support/servers.js";

const PAGE = readFileSync(new URL("../../docs/first-walk.md", import.meta.url), "utf8");
const ID = /\b(?:op|sb)_[0-9a-f]{25}\b/g;
const END = "the command has ended";

/** What differs from one run to the next. The first two depend on how fast the machine is. */
const VARYING: [RegExp, string][] = [
  [/^(?:Waiting:| +Last look|Submitted op_).*\n/gm, ""],
  [/ unreachable /g, " running "],
  [/\b[0-9a-f]{64}\b/g, "DIGEST"],
  [/[0-9a-f]{2}\/pk_[0-9a-f]+/g, "PACK"],
  [/\/[^\s']*\/walk\//g, "/walk/"],
  [/\b[\d.]+ (?:B|KiB)\b/g, "SIZE"],
  [/\b\d{4}-\d\d-\d\d[T ][\d:.]+Z?/g, "TIME"],
  [/\b\d+[sm]\b/g, "AGE"],
  [/^(Submitted by|\d+ .* op_\w+) .*/gm, "$1 USER"],
  [/ +/g, " "],
];

/** Each `$` line of the page's console blocks, with its `>` lines and the output below them. */
function stepsOf(page: string) {
  const blocks = [...page.matchAll(/^```console\n(.*?)^```/gms)].map(([, block]) => block).join("");
  return blocks
    .split(/^\$ /m)
    .slice(1)
    .map((step) => {
      const [, command, output] = /^([^\n]*\n(?:> [^\n]*\n)*)(.*)/s.exec(step);
      return { command: command.replace(/^> /gm, ""), output };
    });
}

/** One shell for all commands, so that `cd`, `export` and `$?` last as they do for a reader. */
function startShell() {
  const cwd = tempFolder();
  symlinkSync(CLI, join(cwd, "handoff"));
  const { env } = installCli();
  const shell = spawn("sh", { cwd, env: { ...env, PATH: `${cwd}:${env.PATH}` }, stdio: ["pipe", "pipe", "inherit"] });
  const closed = once(shell, "close");
  onTestFinished(async () => {
    shell.stdin.end();
    await closed;
  });
  const lines = createInterface(shell.stdout)[Symbol.asyncIterator]();
  return async (command: string) => {
    shell.stdin.write(`(exit $status); { ${command}} </dev/null 2>&1; status=$?; echo '${END}'\n`);
    let output = "";
    for (let line = await lines.next(); !line.done && line.value !== END; line = await lines.next()) {
      output += `${line.value}\n`;
    }
    return output;
  };
}

describe.runIf(hasPrograms("bwrap"))("the first walk", () => {
  test("prints what its page shows", { timeout: 300_000 }, async () => {
    const run = startShell();
    const steady = (text: string) => VARYING.reduce((so, [pattern, mark]) => so.replace(pattern, mark), text);
    // An id on the page stands for the one that was printed where it first appears.
    const ids = new Map<string, string>();
    const withRealIds = (text: string) => text.replace(ID, (id) => ids.get(id) ?? id);

    const steps = stepsOf(PAGE);
    expect(steps.length).toBeGreaterThan(20);
    for (const { command, output } of steps) {
      const printed = steady(await run(withRealIds(command)));
      const shown = steady(output);
      const real = printed.match(ID) ?? [];
      for (const [place, id] of (shown.match(ID) ?? []).entries()) if (!ids.has(id)) ids.set(id, real[place]);
      expect(printed, command).toBe(withRealIds(shown));
    }
  });
});
