import { hasCode } from "../../common/errors.js";
import type { Context } from "../app/context.js";
import { type Lease, leaseLost } from "../ledger/leases.js";
import type { Tx } from "../ledger/ledger.js";
import type { OperationRow, SandboxRow } from "../ledger/tables.js";
import { lockSandbox } from "../sandboxes/rows.js";
import { type Change, changeOperation } from "./rows.js";

/** An operation, and the right to change it. */
export interface Owner {
  readonly operation: OperationRow;
  write<T>(name: string, change: Change<T>): Promise<T>;
}

/** An operation that a worker has leased. Every transition goes through `write`, which names the lease. */
export class LeasedOperation implements Owner {
  constructor(
    readonly context: Context,
    public operation: OperationRow,
    private readonly lease: Lease,
  ) {}

  get signal(): AbortSignal {
    return this.lease.signal;
  }

  /** False once a transition has parked or ended the operation. */
  get leased(): boolean {
    return this.operation.leaseToken === this.lease.token;
  }

  async write<T>(name: string, change: Change<T>): Promise<T> {
    const changed = await changeOperation(this.context, name, this.operation, (tx, operation, workspace) => {
      if (operation.leaseToken !== this.lease.token) throw leaseLost();
      return change(tx, operation, workspace);
    }).catch((error: unknown) => {
      throw hasCode(error, "operation_not_found") ? leaseLost() : error;
    });
    this.operation = changed.operation;
    return changed.result;
  }

  /** `write` for the operation's own sandbox. Returns its row as `change` left it. */
  writeSandbox(name: string, change: (tx: Tx, sandbox: SandboxRow) => Promise<void>): Promise<SandboxRow> {
    return this.write(name, async (tx, operation) => {
      const sandbox = await lockOwnSandbox(tx, operation);
      await change(tx, sandbox);
      return sandbox;
    });
  }
}

export async function lockOwnSandbox(tx: Tx, operation: OperationRow): Promise<SandboxRow> {
  const sandbox = await lockSandbox(tx, operation.sandboxId);
  if (sandbox?.operationId !== operation.id) throw new Error(`${operation.id} does not have its sandbox`);
  return sandbox;
}
