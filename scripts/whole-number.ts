/** An option's value. Ends the script unless it is a whole number above 0. */
export function wholeNumber<Name extends string>(values: Record<NoInfer<Name>, string>, name: Name): number {
  if (/^[1-9]\d{0,14}$/.test(values[name])) return Number(values[name]);
  console.error(`--${name} must be a whole number above 0`);
  process.exit(2);
}
