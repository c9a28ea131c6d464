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
cache=${XDG_CACHE_HOME:-$HOME/.cache}/handoff-dev/sqlite
addon=node_modules/better-sqlite3/build/Release/better_sqlite3.node

# Packing rebuilds dist/, which running tests may be using, so it happens in a copy.
pack() {
  mkdir "$scratch/copy"
  (cd "$checkout" && git ls-files -z --cached --others --exclude-standard | tar --null -T - -cf -) | tar -xf - -C "$scratch/copy"
  ln -s "$checkout/node_modules" "$scratch/copy/node_modules"
  (cd "$scratch/copy" && npm pack --silent --pack-destination "$scratch" >&2)
  echo "$scratch"/sandbox-handoff-*.tgz
}

loads_sqlite() {
  node -e 'new (require("better-sqlite3"))(":memory:")' 2>/dev/null
}

# Compiling SQLite takes minutes, so one build for each version and Node ABI is kept.
provide_sqlite() {
  local kept built
  kept=$cache/$(node -p '[require("better-sqlite3/package.json").version, process.versions.modules, process.arch].join("-")').node
  mkdir -p "$cache" "$(dirname $addon)"
  for built in "$kept" "$checkout/$addon"; do
    if [ -f "$built" ] && cp "$built" $addon && loads_sqlite; then return; fi
  done
  # Node's own headers, where it ships them, spare a download.
  local prefix
  prefix=$(node -p 'path.resolve(process.execPath, "../..")')
  [ ! -f "$prefix/include/node/node.h" ] || export npm_config_nodedir=$prefix
  npm rebuild --silent better-sqlite3
  cp $addon "$kept"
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
    echo '{ "private": true }' >package.json
    # npm still runs a git dependency's `prepare`, which is what --git is here to check.
    npm_config_ignore_scripts=true npm install --silent --no-audit --no-fund --prefer-offline "$package"
    provide_sqlite
    main_job
    library
    echo "== passed on Node $(node --version)"
  )
done
