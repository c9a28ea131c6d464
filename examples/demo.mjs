// The main job, on a real folder and in a home that is thrown away:  npm run demo [-- FOLDER]
// The folder is only read.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const inCheckout = (path) => fileURLToPath(new URL(`../${path}`, import.meta.url));
const folder = process.argv[2] ? resolve(process.env.INIT_CWD ?? ".", process.argv[2]) : inCheckout("service");
const scratch = mkdtempSync(join(tmpdir(), "handoff-demo-"));
const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("HANDOFF_"));
const env = { ...Object.fromEntries(inherited), HANDOFF_HOME: join(scratch, "home") };

function handoff(args, stdout = "inherit") {
  return execFileSync(process.execPath, [inCheckout("dist/handoff.js"), ...args], {
    env,
    stdio: ["ignore", stdout, "inherit"],
  });
}

function step(title, ...args) {
  console.log(
    `\n# ${title}\n$ handoff ${args.map((word) => (/^[\w./-]+$/.test(word) ? word : `'${word}'`)).join(" ")}`,
  );
  handoff(args);
}

const checksums = "find . -type f ! -path ./checksums.txt -exec cksum {} + | sort";
const shell = (script) => ["--", "sh", "-c", script];
try {
  step("Store the folder", "push", folder, "-w", "demo");
  const first = `${checksums} > checksums.txt`;
  step("Turn 1 writes a file in a sandbox", "run", "-w", "demo", "--output", "checksums.txt", ...shell(first));
  const [sandbox] = JSON.parse(handoff(["sandboxes", "list", "--json"], "pipe")).items;
  step("Throw that sandbox away", "sandboxes", "replace", sandbox.id);
  const second = `${checksums} | cmp - checksums.txt && echo All $(wc -l < checksums.txt) files match turn 1.`;
  step("Turn 2 reads it in a fresh sandbox", "run", "-w", "demo", ...shell(second));
  step("Bring the result home", "pull", join(scratch, "result"), "-w", "demo");
  step("Every change is a verified version", "history", "-w", "demo");
} catch (error) {
  // The command has already said why.
  process.exitCode = error.status ?? 1;
} finally {
  spawnSync("chmod", ["-R", "u+rwX", scratch]);
  rmSync(scratch, { recursive: true, force: true });
}
