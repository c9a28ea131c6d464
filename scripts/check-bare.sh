#!/usr/bin/env bash
# Shows that the tests pass on a machine that lacks bubblewrap, sshd, the browser and micromamba, and list what they left
# out. The programs are hidden in a mount namespace, so the machine does not change. Run it after a build.
#   scripts/check-bare.sh [--quick | FILE...]
# By default it runs the test files that name one of those programs, or a helper that starts one. With --quick it runs
# one file for each.
set -euo pipefail
cd "$(dirname "$0")/.."

users='bwrap|bubblewrap|isolations\(|SETTINGS|[sS]shd|chromium|launchBrowser|startDaytona|daytona-fixture|[sS]tartE2b|setUpE2b'
if [ "${1-}" = --quick ]; then
  shift
  files=(test/sandbox-adapters/{ssh,runner/isolation}.test.ts test/service/console/browser.test.ts test/integration/production.test.ts)
elif [ $# = 0 ]; then
  mapfile -t files < <(grep -rlE "$users" test --include='*.test.ts')
fi
masks=()
for path in $(PATH=$PATH:/usr/sbin:/usr/local/sbin type -aP ${HIDE:-bwrap sshd ssh chromium} micromamba | xargs realpath | sort -u); do
  masks+=(--ro-bind /dev/null "$path")
done
cache=$(node --import tsx --input-type=module -e 'console.log((await import("./infra/programs.ts")).cache)')
[ ! -d "$cache" ] || masks+=(--tmpfs "$cache")
bare() { HANDOFF_TEST_SERVERS=off bwrap --dev-bind / / "${masks[@]}" "$@"; }

log=$(mktemp)
trap 'rm -f "$log"' EXIT
bare env -u CI npx vitest run "$@" "${files[@]}" 2>&1 | tee "$log"
[ $# = 0 ] || exit 0
grep -q 'did NOT run' "$log"
grep -q 'apt-get install.* bubblewrap.* chromium.* openssh-server' "$log"

# With CI set, the same lack is a failure. Hiding apt-get keeps the set-up from making it good.
masks+=(--ro-bind /dev/null "$(type -P apt-get)")
if bare env CI=true npx vitest run test/service/console/browser.test.ts >"$log" 2>&1; then
  echo "With CI set, a suite that could not run did not fail" >&2
  exit 1
fi
grep -q 'CI must run every suite' "$log"
