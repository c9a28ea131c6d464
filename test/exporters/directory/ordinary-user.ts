import { permissionCases, properties } from "./owner-cases.js";

const NOBODY = 65534;
const [name, seed] = process.argv.slice(2);

// After the imports, because the checkout may be closed to other users.
if (process.getuid?.() === 0) {
  process.setgroups?.([]);
  process.setgid?.(NOBODY);
  process.setuid?.(NOBODY);
}
await { ...properties, ...permissionCases }[name](Number(seed));
