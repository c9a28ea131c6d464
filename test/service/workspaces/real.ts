import { execFileSync } from "node:child_process";

/** Shell functions for a script, which runs the same way in a sandbox and in a local folder. */
export const TOOLS = `set -e
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
git() { command git -c user.name=a -c user.email=a@example.com -c init.defaultBranch=main -c gc.auto=0 "$@"; }
create() { sqlite3 app.db 'pragma journal_mode = wal' 'create table t (word)' "insert into t values ('base')"; }
insert() { sqlite3 app.db "insert into t values ('$1')"; }
# Leaves the committed row in the log alone, as a program does that exits without closing the database.
insert_and_exit() { sqlite3 app.db '.dbconfig no_ckpt_on_close on' "insert into t values ('$1')"; }
rows() { sqlite3 "$@" app.db 'pragma integrity_check' 'select word from t' | xargs; }
repository() { git init -q "$@"; echo 1 > a; echo 1 > b; git add .; git commit -qm first; }
commit() { echo "$2" > "$1"; git add "$1"; git commit -qm "$2"; }
# Git rewrites its index when it finds a file with new times and the same bytes.
refresh() { was=$(cksum < .git/index); touch -d "$1-01-01" b; git status; test "$was" != "$(cksum < .git/index)"; }
`;

export function shell(cwd: string, script: string): string {
  return execFileSync("sh", ["-c", TOOLS + script], { cwd, encoding: "utf8", stdio: "pipe" }).trim();
}
