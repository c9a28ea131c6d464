import type { Tx } from "./ledger.js";
import type { Tables } from "./tables.js";

const STATE_COLUMNS = { operations: "state", sandboxes: "phase", processes: "state" } as const;

type Table = keyof typeof STATE_COLUMNS;
type StateOf<T extends Table> = Tables[T][(typeof STATE_COLUMNS)[T] & keyof Tables[T]];

interface Rule<T extends Table, Input> {
  /** The states in which it may be made. */
  from: readonly StateOf<T>[];
  /** Default: the state stays. */
  to?: StateOf<T>;
  /** The other columns that it changes. */
  sets?(input: Input, row: Tables[T], now: number): Partial<Tables[T]>;
}

/** Changes a locked row, and the object that holds it. */
export type Transition<T extends Table, Input> = Pick<Rule<T, Input>, "from" | "to"> &
  ((tx: Tx, row: Tables[T], input: Input) => Promise<void>);

/**
 * Returns the function that makes a table's transitions. The precondition is part of each write, and a row that fails
 * it is a bug, which undoes the whole transaction. `after` sees each row as it was before and is now.
 */
export function transitionsOf<T extends Table>(table: T, after: (tx: Tx, before: Tables[T], row: Tables[T]) => void) {
  const column = STATE_COLUMNS[table];
  return <Input = void>({ from, to, sets }: Rule<T, Input>): Transition<T, Input> => {
    const make = async (tx: Tx, row: Tables[T], input: Input): Promise<void> => {
      const changes = { ...sets?.(input, row, tx.now), ...(to && { [column]: to }) };
      const { numUpdatedRows } = await tx.db
        .updateTable<Table>(table)
        .set(changes)
        .where("id", "=", row.id)
        .where(tx.db.dynamic.ref(column), "in", from)
        .executeTakeFirstOrThrow();
      if (numUpdatedRows === 0n) throw new Error(`${row.id} is not ${from.join(" or ")}, as this transition needs`);
      const before = { ...row };
      after(tx, before, Object.assign(row, changes));
    };
    return Object.assign(make, { from, to });
  };
}
