/** `npm run test:long` runs the slowest tests at a size that would take CI too long. */
export function sized<T>(sizes: { usual: T; long: T }): T {
  return process.env.HANDOFF_TEST_LONG ? sizes.long : sizes.usual;
}
