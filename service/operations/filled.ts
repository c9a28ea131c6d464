/** Reads a column that an earlier step of the operation must have filled. */
export function filled<T>(value: T | null | undefined, what: string): T {
  if (value === null || value === undefined) throw new Error(`an operation reached this step without its ${what}`);
  return value;
}
