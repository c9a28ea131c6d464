import pg from "pg";
import { codeOf, HandoffError, messageOf } from "../../common/errors.js";
import { certificateFix } from "../../exporters/format/tls.js";

/** Connection faults, shutdown and start-up, too many clients, and a transaction that was idle for too long. */
const OUTAGE_STATES = /^(08|57P|53300|25P03)/;

const NOT_RUNNING = "Check that PostgreSQL is running, and that HANDOFF_DATABASE_URL leads to it";
const HOW_TO_TRUST =
  "Unlike psql, Handoff verifies the certificate with sslmode=require too. Add sslrootcert=FILE with the server's " +
  "authority to HANDOFF_DATABASE_URL, or use sslmode=no-verify to encrypt without verifying";

/** Matched against the code and the words, because PgBouncer has one code for every refusal and the driver none. */
const FIXES: [RegExp, string][] = [
  [
    /pg_hba.*no encryption|SSL required/,
    "Add sslmode=verify-full to HANDOFF_DATABASE_URL, or allow this client in pg_hba.conf",
  ],
  [/pg_hba/, "Allow this host, user and database in the server's pg_hba.conf"],
  [/does not support SSL/, "Turn on TLS in the server, or set sslmode=disable in HANDOFF_DATABASE_URL"],
  [
    /^28|authentication failed|client password must|no such user/,
    "Correct the user and password in HANDOFF_DATABASE_URL",
  ],
  [/^3D000|no such database/, "Create the database, or correct its name in HANDOFF_DATABASE_URL"],
  [/^42501/, "Make the user in HANDOFF_DATABASE_URL the owner of its database"],
  [/^53300|max_client_conn/, "Raise the server's limit on connections, or run fewer processes"],
  [/statement pooling/, "Set PgBouncer's pool_mode to transaction or session"],
  [/^(ENOENT|EACCES).* open /, "Correct sslrootcert, sslcert or sslkey in HANDOFF_DATABASE_URL"],
  [/^ERR_INVALID_URL/, "Correct HANDOFF_DATABASE_URL, and percent-encode signs such as # and / in its password"],
];

/** Throws `ledger_unavailable`, so that callers wait instead of reporting a bug, with the fix for its cause. */
export function unavailable(cause: unknown): never {
  const said = `${codeOf(cause)} ${messageOf(cause)}`;
  const fix =
    certificateFix(cause, "HANDOFF_DATABASE_URL", HOW_TO_TRUST) ??
    FIXES.find(([pattern]) => pattern.test(said))?.[1] ??
    NOT_RUNNING;
  const message = `the ledger is unavailable: ${messageOf(cause)}. ${fix}.`;
  throw new HandoffError("ledger_unavailable", message, { cause, details: { fix } });
}

/** Whatever a query throws without an answer from the server is a fault of the connection. */
export function queryFailed(cause: unknown): never {
  if (cause instanceof pg.DatabaseError && !OUTAGE_STATES.test(cause.code ?? "")) throw cause;
  return unavailable(cause);
}
