import { execFileSync } from "node:child_process";
import { writeFiles } from "../../support/trees.js";

/** Git reads no configuration of this machine, and may clone a submodule from a folder. */
export const GIT_ENV = {
  GIT_CONFIG_NOSYSTEM: "1",
  GIT_CONFIG_GLOBAL: "/dev/null",
  GIT_ALLOW_PROTOCOL: "file",
  GIT_AUTHOR_NAME: "test",
  GIT_AUTHOR_EMAIL: "test@example.com",
  GIT_COMMITTER_NAME: "test",
  GIT_COMMITTER_EMAIL: "test@example.com",
};

/** Runs a script that stops at its first failure, and gives what it printed. */
export function shell(cwd: string, script: string): string {
  const env = { PATH: process.env.PATH, ...GIT_ENV };
  return execFileSync("sh", ["-ec", script], { cwd, env, encoding: "utf8", stdio: "pipe" });
}

/** Makes `root` a repository whose one commit has these files, ignored or not. */
export function commitFiles(root: string, files: Record<string, string>, initFlags = ""): string {
  shell(writeFiles(root, files), `git init -q -b main --template= ${initFlags}; git add -f .; git commit -qm first`);
  return root;
}

/** A command that commits a row in WAL mode and leaves it in the log, as a program that never closes does. */
export function insertRow(database: string, value: string): string {
  const statements = `"pragma journal_mode=wal" "create table if not exists t(v)" "insert into t values('${value}')"`;
  return `sqlite3 ${database} ".dbconfig no_ckpt_on_close on" ${statements} >/dev/null`;
}
