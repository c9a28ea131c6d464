#!/usr/bin/env bash
# Installs the package outside the checkout, as a user would, and runs the main job and the client with each Node.
#   scripts/check-package.sh [--git] [FOLDER_WITH_NODE...]
# By default it installs the `npm pack` tarball of the work tree; with --git, the last commit from a git URL.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
from_git=false
if [ "${1:-}" = --git ]; then
  from_git=true
  shift
fi
[ $# -gt 0 ] || set -- "$(dirname "$(command -v node)")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset "${!HANDOFF_@}"
prebuilds=${XDG_CACHE_HOME:-$HOME/.cache}/handoff-dev/sqlite

# Packing rebuilds dist/, which running tests may be using, so it happens in a copy.
pack() {
  mkdir "$scratch/copy"
  (cd "$checkout" && git ls-files -z --cached --others --exclude-standard | tar --null -T - -cf -) | tar -xf - -C "$scratch/copy"
  ln -s "$checkout/node_modules" "$scratch/copy/node_modules"
  (cd "$scratch/copy" && npm pack --silent --pack-destination "$scratch" >/dev/null)
  echo "$scratch"/sandbox-handoff-*.tgz
}

# Compiling SQLite takes minutes. This keeps a project's build where the next install finds it as a prebuilt binary.
keep_sqlite() (
  cd "$1/node_modules/better-sqlite3"
  name=$(node -p 'new (require("."))(":memory:"), `better-sqlite3-v${require("./package.json").version}-node-v${
    process.versions.modules}-${process.platform}-${process.arch}`' 2>/dev/null) || return 0
  mkdir -p "$prebuilds"
  tar -czf "$prebuilds/$name.$$" build/Release/better_sqlite3.node
  mv "$prebuilds/$name.$$" "$prebuilds/$name.tar.gz"
)

install_package() {
  # Node's own headers, where it ships them, spare a download.
  local prefix
  prefix=$(node -p 'path.resolve(process.execPath, "../..")')
  [ ! -f "$prefix/include/node/node.h" ] || export npm_config_nodedir=$prefix
  keep_sqlite "$checkout"
  echo '{ "private": true }' >package.json
  npm_config_better_sqlite3_local_prebuilds=$prebuilds npm install --loglevel error --no-audit --no-fund --prefer-offline "$package"
  keep_sqlite .
}

no_frameworks() {
  for name in @openai/agents deepagents @langchain/core ai bash-tool; do
    [ ! -e "node_modules/$name" ] || { echo "installing the package brought $name" >&2; exit 1; }
  done
}

main_job() {
  export HANDOFF_HOME=$PWD/home PATH=$PWD/node_modules/.bin:$PATH
  mkdir site
  echo hello >site/in.txt
  handoff run -w site --from site --output out.txt -- sh -c 'tr a-z A-Z <in.txt >out.txt'
  handoff sandboxes replace "$(handoff sandboxes list --json | node -p 'JSON.parse(fs.readFileSync(0)).items[0].id')"
  [ "$(handoff run -w site -- cat out.txt)" = HELLO ]
  handoff pull site -w site
  [ "$(cat site/out.txt)" = HELLO ]
}

library() {
  cat >use.mts <<'END'
import "sandbox-handoff";
import "sandbox-handoff/adapter";
import "sandbox-handoff/ai-sdk";
import { HandoffClient, type Operation } from "sandbox-handoff/client";

const operation: Operation = await new HandoffClient().run("site", { kind: "exec", command: ["test", "-s", "out.txt"] });
if (operation.state !== "completed") throw new Error(`the client's run is ${operation.state}`);
END
  "$checkout/node_modules/.bin/tsc" use.mts --module nodenext --target es2022 --strict --skipLibCheck \
    --typeRoots "$checkout/node_modules/@types" --types node
  mkfifo started
  handoff serve --port 0 >started 2>serve.log &
  trap "kill $! && wait" EXIT
  eval "$(grep -m1 'export HANDOFF_URL' started)"
  node use.mjs
}

if $from_git; then package=git+file://$checkout; else package=$(pack); fi
for folder; do
  (
    PATH=$(cd "$folder" && pwd):$PATH
    cd "$(mktemp -d "$scratch/user.XXXXXX")"
    echo "== Node $(node --version), from $package"
    install_package
    no_frameworks
    main_job
    library
    echo "== passed on Node $(node --version)"
  )
done
