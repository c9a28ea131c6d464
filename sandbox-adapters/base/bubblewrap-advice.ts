const PROFILE = "bwrap-userns-restrict";
const APPARMOR_FIX =
  `run \`sudo apt install apparmor-profiles && sudo cp /usr/share/apparmor/extra-profiles/${PROFILE} ` +
  `/etc/apparmor.d/ && sudo apparmor_parser -r /etc/apparmor.d/${PROFILE}\``;
/** Docker's defaults forbid the namespaces and the /proc mount that bubblewrap makes. */
export const CONTAINER_OPTIONS =
  "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`";
/** AppArmor lets a user namespace be made and denies every capability in it, so bubblewrap fails at its next step. */
const DENIED_CAPABILITIES = /setting up uid map: Permission denied|loopback: Failed RTM_NEWADDR/;

/** What to do about a failed probe of bubblewrap, given what it said. */
export function bubblewrapFix(problem: string): string {
  if (problem.includes("not installed")) return "Install bubblewrap, which needs Linux";
  if (DENIED_CAPABILITIES.test(problem)) {
    return `That is how AppArmor refuses it from Ubuntu 24.04 on. To allow bubblewrap alone, ${APPARMOR_FIX}`;
  }
  return (
    "Allow unprivileged user namespaces: see the sysctls user.max_user_namespaces and " +
    `kernel.unprivileged_userns_clone. Give a container ${CONTAINER_OPTIONS}. On Ubuntu 24.04, ${APPARMOR_FIX}`
  );
}

/** For `doctor`: why actions on a machine have no isolation, and how to give them some. */
export function noIsolationWarning(where: string, isolation: string, problem: string | undefined): string {
  const chosen = isolation === "none";
  const cause = chosen ? 'the environment has "isolation": "none"' : "bubblewrap does not work";
  const start = `Actions on ${where} run with no isolation, because ${cause}`;
  if (problem === undefined) return `${start}. Bubblewrap works there, so set "isolation": "bubblewrap".`;
  const then = chosen ? 'set "isolation": "bubblewrap"' : "restart the service";
  return `${start}${chosen ? ", and bubblewrap does not work" : ""} (${problem}). ${bubblewrapFix(problem)}. Then ${then}.`;
}
