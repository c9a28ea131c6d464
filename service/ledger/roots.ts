import type { RawBuilder } from "kysely";

/** Whose trees are asked for, and what retention would let go in a dry run. */
export interface RootQuery {
  tenant: string;
  /** Whether the row `v` of `versions` is kept. */
  isKept: RawBuilder<unknown>;
  /** The ids of operations that count as pruned, as the right side of `in`. */
  pruned: RawBuilder<unknown>;
}

/**
 * Names the trees that one kind of thing keeps alive. Each statement selects a kind and a JSON column, which may be null:
 * `whole` for a verified tree, `partial` for one that may not have arrived in full, and `seal` for a seal's tree.
 */
export type RootSource = (query: RootQuery) => RawBuilder<unknown>[];
