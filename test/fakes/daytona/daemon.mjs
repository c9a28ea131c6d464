// The part of the stand-in that lives inside a sandbox: it runs commands and moves files for its parent.
import { spawn } from "node:child_process";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname } from "node:path";

const DEFAULT_TIMEOUT_SECONDS = 10;
/** How long a reply waits for a background child to let go of the output pipe. */
const PIPE_GRACE_MS = 30_000;

function execute({ command, cwd, envs, timeout }) {
  return new Promise((resolve, reject) => {
    // `cat` makes stdin a real pipe, which a command that reads it shares with the shell.
    const shell = spawn("/bin/sh", ["-c", "cat | bash 2>&1"], {
      cwd: cwd ?? process.env.HOME,
      env: { ...process.env, ...envs },
      stdio: ["pipe", "pipe", "ignore"],
      detached: true,
    });
    const output = [];
    const finish = (exitCode) => resolve({ exitCode, result: Buffer.concat(output).toString() });
    const expire = () => {
      resolve({ timedOut: true });
      process.kill(-shell.pid, "SIGKILL");
    };
    let timer = setTimeout(expire, (timeout || DEFAULT_TIMEOUT_SECONDS) * 1000);
    shell.stdout.on("data", (chunk) => output.push(chunk));
    shell.stdin.on("error", () => {}).end(command);
    shell.on("error", reject);
    shell.on("exit", (code) => {
      clearTimeout(timer);
      timer = setTimeout(finish, PIPE_GRACE_MS, code);
    });
    shell.on("close", (code) => {
      clearTimeout(timer);
      finish(code);
    });
  });
}

const jobs = {
  execute,
  read: ({ path }) => readFile(path),
  async write({ path, bytes }) {
    await mkdir(dirname(path), { recursive: true });
    await writeFile(path, bytes);
  },
};

process.on("message", ({ id, job, input }) =>
  jobs[job](input).then(
    (value) => process.send({ id, value }),
    ({ code, message }) => process.send({ id, error: { code, message } }),
  ),
);
process.on("disconnect", () => process.exit());
process.send("ready");
