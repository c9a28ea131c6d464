import fs from "node:fs";
import { scanDirectory } from "../../../exporters/directory/scan/scan.js";
import { StatCache } from "../../../exporters/directory/scan/stat-cache.js";
import { pathsOf, sync } from "./transfer.js";

const [root, disk] = process.argv.slice(2);

const { code } = await sync(`${root}/big`, disk).catch((error) => error);
const left = fs.readdirSync(disk);

await sync(`${root}/small`, disk);
await fs.promises.writeFile(`${disk}/filler`, Buffer.alloc(2 ** 21)).catch(() => {});
const cache = new StatCache();
await scanDirectory(disk, { cache });
await cache.save(`${disk}/cache`);

console.log(JSON.stringify({ code, left, scanned: await pathsOf(await scanDirectory(disk, { cache })) }));
