import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { onTestFinished } from "vitest";

const RELAY = `process.on("message", ([program, ...args]) => {
  const { status, stdout, stderr } = require("node:child_process").spawnSync(program, args, { encoding: "utf8" });
  process.send({ status, stdout, stderr });
});`;

/**
 * Puts a real file system of so many bytes on each folder. Only the programs that the result starts, one at a time, see
 * them, and whatever those leave running ends with the test. Needs bubblewrap.
 */
export function smallDisks(sizes: Record<string, number>, env: Record<string, string>) {
  for (const folder of Object.keys(sizes)) mkdirSync(folder, { recursive: true });
  const disks = Object.entries(sizes).flatMap(([folder, bytes]) => ["--size", `${bytes}`, "--tmpfs", folder]);
  const box = ["--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--die-with-parent", ...disks];
  const child = spawn("bwrap", [...box, process.execPath, "-e", RELAY], {
    env,
    stdio: ["ignore", "ignore", "inherit", "ipc"],
  });
  const exited = once(child, "exit");
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await exited;
  });
  return async (...command: string[]): Promise<{ status: number; stdout: string; stderr: string }> => {
    child.send(command);
    return (await once(child, "message"))[0];
  };
}
