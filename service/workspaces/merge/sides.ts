export type Side = "operation" | "head";
export type Sides<T> = Record<"base" | Side, T>;

export const SIDES = ["operation", "head"] as const;

/** How a reason or a note speaks of each. */
export const OWNERS: Sides<string> = { base: "the base's", operation: "this operation's", head: "the head's" };

export async function eachSide<T, R>(sides: Sides<T>, work: (side: T) => R | Promise<R>): Promise<Sides<R>> {
  const [base, operation, head] = await Promise.all([work(sides.base), work(sides.operation), work(sides.head)]);
  return { base, operation, head };
}

/** The side whose value stands, or undefined if they changed it differently. */
export function winner<T>(sides: Sides<T>, same: (a: T, b: T) => boolean = Object.is): Side | undefined {
  if (same(sides.operation, sides.base) || same(sides.operation, sides.head)) return "head";
  return same(sides.head, sides.base) ? "operation" : undefined;
}
